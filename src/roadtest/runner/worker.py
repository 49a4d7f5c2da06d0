"""A worker process: loads the world and the agent, then runs the trials that it is sent, many at once."""

import asyncio
import contextlib
import gc
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, NoReturn

from roadtest.agents.base import AgentSetup
from roadtest.agents.context import CURRENT
from roadtest.agents.kinds import check_users, make_agent, user_maker
from roadtest.core.errors import InputError, Problem, describe
from roadtest.core.text import Text
from roadtest.host.memory import YOUNG_OBJECTS
from roadtest.host.secrets import Scrubber
from roadtest.host.threads import in_thread
from roadtest.llm.prices import price_step
from roadtest.runner.attempt import LiveAttempt, WorkerContext
from roadtest.runner.grader import Grader
from roadtest.runner.journal import Journal
from roadtest.runner.protocol import Ready
from roadtest.runner.watchdog import Watchdog
from roadtest.runner.wire import BATCH, Done, Hello, Pulse, Refused, Stuck, Work, receive, send, take_standard_streams
from roadtest.spec.task import Task
from roadtest.world.recorder import TrialStopped
from roadtest.world.stage import load_stage

_exit = os._exit


class Worker:
    def __init__(self, hello: Hello, outbox: IO[bytes]) -> None:
        self._hello, self._outbox = hello, outbox
        self._scrubber = Scrubber(hello.job.secrets)
        self._sending = threading.Lock()
        self._unsent: deque[Done] = deque()
        self._tasks: dict[str, Task] = {}
        self._live: dict[str, LiveAttempt] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._closing = False

    def load(self) -> None:
        """Before the loop runs, since the user's modules may run one of their own as they are imported."""
        job = self._hello.job
        stage = load_stage(job.suite, job.folder)
        stage.source.down = job.world_down
        setting = self._setting = AgentSetup(job.suite, job.folder, stage)
        agent = make_agent(job.suite.agents[job.agent], setting)
        self._scrubber = Scrubber(job.secrets)  # anew, since those modules may have put keys in the environment
        self._crew = WorkerContext(
            stage=stage,
            agent=agent,
            make_user=user_maker(setting),
            price=partial(price_step, job.suite.prices),
            grader=Grader(job.suite, job.folder, stage, self._scrubber),
            scrubber=self._scrubber,
            journal=Journal(self._hello.journal),
            known_fixture=job.fixture,
        )

    async def serve(self, inbox: Iterator[Work]) -> None:
        loop, agent = asyncio.get_running_loop(), self._crew.agent
        try:
            warnings = await self._preflight() if self._hello.preflight else []
            clean = self._scrubber.text
            versions = {name: clean(value) for name, value in agent.versions().items()}
            self.send(Ready(versions, [Text(clean(each.en), clean(each.zh)) for each in warnings]))
            Watchdog(self._live, lambda: self.send(Pulse()), self._give_up).start()
            await in_thread(lambda: self._listen(inbox, loop))
            self._closing = True
            for attempt in list(self._live.values()):
                attempt.context.stop("outage", "the run was stopped")
            await asyncio.gather(*self._running)
        finally:
            await agent.close()
            await in_thread(self._crew.stage.close)

    async def _preflight(self) -> list[Text]:
        played, judge = self._hello.job.played, self._crew.grader.judge
        warnings = [*await self._crew.agent.preflight()]
        player = "judge" if self._hello.job.suite.user_model is None else "user_model"
        with _about(player):
            warnings += await check_users(self._setting, [played] if played else [])
        if judge is not None and not (played and player == "judge"):  # then it was checked
            with _about("judge"):
                warnings += await judge.preflight()
        return warnings

    def send(self, *messages: object) -> None:
        """Also sends what is waiting. The watchdog's pulse does so if an agent holds the loop."""
        with self._sending, contextlib.suppress(OSError):
            waiting = [self._unsent.popleft() for _ in range(len(self._unsent))]
            send(self._outbox, *waiting, *messages)

    def refuse(self, error: Exception) -> None:
        if isinstance(error, InputError):
            problems = error.problems
        else:
            problems = [Problem(f"a worker failed: {describe(error)}")]
            print(self._scrubber.text("".join(traceback.format_exception(error))), file=sys.stderr)
        self.send(Refused([Problem(self._scrubber.text(x.message), x.file, x.line, x.key) for x in problems]))

    def _listen(self, inbox: Iterator[Work], loop: asyncio.AbstractEventLoop) -> None:
        """Returns when the parent dismisses this worker, or dies."""
        for work in inbox:
            loop.call_soon_threadsafe(self._take, work)

    def _take(self, work: Work) -> None:
        self._tasks.update((task.id, task) for task in work.tasks)
        for key, plan in work.plans.items():
            self._crew.journal.open(key)
            attempt = self._live[key] = LiveAttempt(self._crew, key, plan, self._tasks[plan.task])
            running = asyncio.create_task(self._run(attempt))
            self._running.add(running)
            running.add_done_callback(self._running.discard)

    async def _run(self, attempt: LiveAttempt) -> None:
        try:
            graded = await attempt.run()
        except Exception as error:
            self.refuse(error)
            return
        finally:
            self._live.pop(attempt.key, None)
        if not self._closing:
            self._unsent.append(Done(attempt.key, graded, attempt.tainted))
            if len(self._unsent) == 1:  # trials that end together go in one write
                asyncio.get_running_loop().call_soon(self.send)
            elif len(self._unsent) >= BATCH:
                self.send()
        self._crew.journal.close(attempt.key)

    def _give_up(self, culprit: LiveAttempt | None) -> None:
        try:
            if culprit is not None and not self._closing:
                self.send(Done(culprit.key, culprit.conclude_now(), tainted=True))
        finally:
            self.send(Stuck())
            _exit(1)


def _contain_exits() -> None:
    """Makes `os._exit` and `os.abort` in a trial end that trial alone, so that the culprit is known for certain."""
    worker = os.getpid()

    def contained(real: Any, what: str) -> Any:
        def leave(*status: int) -> NoReturn:
            episode = CURRENT.get()
            if episode is None or os.getpid() != worker:
                real(*status)
            assert episode is not None
            episode.stop("crashed", f"the agent called {what}({', '.join(map(str, status))})")
            raise TrialStopped(what)

        return leave

    os._exit, os.abort = contained(os._exit, "os._exit"), contained(os.abort, "os.abort")


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), TrialStopped):
        loop.default_exception_handler(context)


@contextlib.contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(*(Problem(each.message, each.file, each.line, key) for each in error.problems)) from None


def main() -> None:
    inbox, outbox = take_standard_streams()
    messages = receive(inbox)
    if (hello := next(messages, None)) is None:
        return
    _contain_exits()
    sys.setswitchinterval(0.001)  # a spinning agent then slows its neighbours less
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_report)
    asyncio.set_event_loop(loop)
    worker = Worker(hello, outbox)
    try:
        worker.load()
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        serving = loop.create_task(worker.serve(messages))
        serving.add_done_callback(lambda _: loop.stop())
        while not serving.done():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of an agent's task
                loop.run_forever()
        serving.result()
        gc.freeze()  # or the interpreter spends most of its exit looking for garbage
    except Exception as error:
        worker.refuse(error)
