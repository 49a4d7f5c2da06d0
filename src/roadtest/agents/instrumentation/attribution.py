"""Deciding which trial a call belongs to, in a process that runs many. Where nobody can tell, the trials are lost."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.origins import Carrier, Origin, is_running
from roadtest.core.text import Text
from roadtest.world.recorder import TrialStopped

_LINGER_SECONDS = 1.0
_TICK = 0.005
_ADVICE = "hand the work over with ThreadPoolExecutor.submit or contextvars.copy_context().run, or use --concurrency 1"
_ONLY_TRIAL = Text(
    "a call came from a thread or task that outlives trials, and was given to the only trial running",
    "有调用来自跨试验存活的线程或任务，已归入当时唯一在运行的试验",
)


class UnownedCall(RuntimeError):
    """A call that cannot be tied to a trial. It is not run."""


@dataclass(slots=True, eq=False)
class _Turn:
    root: Carrier | None
    started: list[Carrier] = field(default_factory=list)
    """The threads and jobs that the agent started."""
    lent: set[Carrier] = field(default_factory=set)
    """The threads and tasks that made calls for this turn."""
    doubted: dict[Carrier, str] = field(default_factory=dict)
    """Those of any trial that called while several ran. One that outlives its trial may have served another."""


class Owners:
    def __init__(self) -> None:
        self._turns: dict[TrialContext, _Turn] = {}
        self._shared: weakref.WeakSet[Carrier] = weakref.WeakSet()
        """Threads and tasks that made calls in a turn and ran on after it."""
        self._lock = threading.Lock()

    @property
    def live(self) -> list[TrialContext]:
        return [episode for episode in list(self._turns) if episode.ending is None]

    def enter(self, episode: TrialContext) -> None:
        with self._lock:
            self._turns[episode] = _Turn(asyncio.current_task())

    def leave(self, episode: TrialContext) -> None:
        with self._lock:
            del self._turns[episode]

    def note_start(self, episode: TrialContext, carrier: Carrier) -> None:
        if (turn := self._turns.get(episode)) is not None:
            turn.started.append(carrier)

    def claim(self, origin: Origin, name: str) -> TrialContext:
        """The trial that made this call. Raises UnownedCall, or TrialStopped in what a stopped trial left running."""
        episode = origin.episode
        with self._lock:
            nobodys = episode is None or any(carrier in self._shared for carrier in origin.carriers)
            if episode is not None and not nobodys:
                if episode in self._turns:
                    self._lend(episode, origin, name)
                    return episode
                if episode.ending != "answered" or episode.task.single_step:
                    episode.raise_if_stopped()
            live = self.live
        if nobodys and len(live) == 1:
            live[0].warn(_ONLY_TRIAL)
            return live[0]
        cause = _cause(name) if nobodys else f"{name} was called after its trial had answered; wait for it first"
        for each in {*live, episode} if episode else live:
            each.stop("outage", cause)
        raise UnownedCall(cause)

    def _lend(self, episode: TrialContext, origin: Origin, name: str) -> None:
        own = self._turns[episode]
        for carrier in origin.carriers:
            if carrier is not own.root:
                own.lent.add(carrier)
                for turn in self._turns.values() if len(self._turns) > 1 else ():
                    turn.doubted[carrier] = name

    async def settle(self, episode: TrialContext, *, linger: bool) -> None:
        """After an answer: waits a moment for work left running, then until no call's trial is in doubt."""
        turn = self._turns[episode]
        if not (turn.lent or turn.doubted or (linger and turn.started)):
            return
        with episode.paused():
            await _linger(lambda: [*turn.lent, *(turn.started if linger else ())])
            with self._lock:
                self._shared.update(filter(is_running, turn.lent))
                doubted = dict(turn.doubted)
            while any(map(self._is_open, doubted)):
                await asyncio.sleep(_TICK)
            await _linger(lambda: [each for each in doubted if each not in self._shared])  # of a trial that was stopped
        if name := next((name for each, name in doubted.items() if each in self._shared or is_running(each)), None):
            episode.stop("outage", _cause(name))
            raise TrialStopped(name)

    def _is_open(self, carrier: Carrier) -> bool:
        """Whether it may yet end within the turn that it serves."""
        lent = any(carrier in turn.lent for turn in list(self._turns.values()))
        return lent and is_running(carrier) and carrier not in self._shared


async def _linger(carriers: Callable[[], list[Carrier]]) -> None:
    deadline = time.monotonic() + _LINGER_SECONDS
    while any(map(is_running, carriers())) and time.monotonic() < deadline:
        await asyncio.sleep(_TICK)


def _cause(name: str) -> str:
    return f"{name} was called from a thread or task that serves several trials; {_ADVICE}"
