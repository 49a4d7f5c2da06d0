"""Records the model calls of one running trial, and answers those that its twin made too."""

import hashlib
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, Protocol
from urllib.parse import urlsplit

from msgspec.structs import replace

from roadtest.core.jsonio import dumps, loads
from roadtest.core.text import Text, with_detail
from roadtest.core.trace import LOSSES, Ending, ModelCalls, Replay
from roadtest.models.codecs import ModelRequest
from roadtest.models.exchange import Outcome
from roadtest.models.recording import (
    UNANSWERED,
    AddedCall,
    RecordedCall,
    RecordedTrial,
    Role,
    SecretMask,
    Twin,
    first_difference,
    request_text,
    without_ignored,
)
from roadtest.suite.spec.agents import is_loopback

_CALLERS: dict[Role, Text] = {
    "agent": Text("the agent", "智能体"),
    "user": Text("the simulated user", "模拟用户"),
    "judge": Text("the judge", "评审模型"),
}
_AT_CAP = Text("it was cut short at the spending cap", "因达到花费上限而中止")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)")
_REJECTIONS = (400, 413, 422)
"""The errors that the request itself caused. Any other is the provider's, and may be gone at the next try."""


class ReplayedTrial(Protocol):
    """What a recording needs from the trial that it runs in."""

    def save_call(self, added: AddedCall) -> None:
        """Keeps a call where it survives a crash of the worker."""

    def spend_time(self, seconds: float) -> None:
        """Counts the time that a replayed call took when it was recorded."""

    def stop_before_live_call(self, role: Role, reason: Text) -> NoReturn:
        """Ends the trial, which needs a live call and may make none."""


@dataclass(frozen=True, slots=True)
class HeadStart:
    """The model calls of an attempt that the spending cap cut short.

    The next attempt replays them, so they are paid for once, and a trial that was going badly gets no fresh start.
    """

    recording: bytes
    """An encoded `RecordedTrial`."""
    replay: Replay | None
    """How that attempt went beside its twin."""


@dataclass(slots=True)
class ReplaySettings:
    secrets: Sequence[str]
    ignore: Sequence[str]
    """Regular expressions for text that does not count when requests are compared."""
    offline: bool = False
    allowance: float | None = None
    """The dollars after which the agent and the simulated user may make no more live calls."""
    head_start: HeadStart | None = None


class TrialRecording:
    """The model calls of one attempt. It may be used from any thread, and does no work until the first call."""

    def __init__(
        self, trial: ReplayedTrial, settings: ReplaySettings, twin: Twin | None, *, live: bool, is_retry: bool
    ) -> None:
        self.counts = ModelCalls()
        self.replay = None if twin is None else Replay(run=twin.run, twin_passed=twin.passed)
        if settings.head_start is not None and settings.head_start.replay is not None:
            self.replay = replace(settings.head_start.replay, stopped=False)
        self.paid_usd = 0.0
        self.stop_reason: Text | None = None
        self.allows_live_calls = live
        self._trial, self._settings, self._twin, self._is_retry = trial, settings, twin, is_retry
        self._new = RecordedTrial()
        self._places: dict[str, int] = {}
        self._waiting: dict[int, tuple[ModelRequest, Role, float]] = {}
        """The live requests that have no reply yet, by identity, each with its start."""
        self._replayed_ids: list[object] = []
        self._replayed_until = 0.0
        self._began, self._skipped = time.monotonic(), 0.0
        self._lock = threading.RLock()

    def of(self, role: Role) -> "RoleRecording":
        return RoleRecording(self, role)

    def encode(self, ending: Ending) -> bytes | None:
        """Returns what to store with the trial, or None if it called no model."""
        with self._lock:
            while ending == "over_time" and self._waiting:
                request, role, start = self._waiting.pop(next(iter(self._waiting)))
                self._add(
                    request,
                    RecordedCall(role=role, request=[], status=UNANSWERED, start=start, seconds=self._now() - start),
                )
            return replace(self._new, ending=ending).encode() if self._new.calls or self._new.judge_answers else None

    def has_reply(self, role: Role, request: ModelRequest) -> bool:
        with self._lock:
            return bool(self._unused and self._unused.get(self._key(role, self._text(request))))

    def answer(self, role: Role, request: ModelRequest) -> Outcome | None:
        with self._lock:
            has_replies = self._twin is not None or self._settings.head_start is not None
            if has_replies and (outcome := self._recorded_outcome(role, request)) is not None:
                return outcome
            allowance = self._settings.allowance
            if allowance is not None and self.paid_usd >= allowance and role != "judge":
                self.counts.at_cap = True
                self.stop_reason = self.stop_reason or _AT_CAP
                self._trial.stop_before_live_call(role, _AT_CAP)
            self.counts.live += 1
            if self.replay is not None:
                self.replay.live += role != "judge"
            self._waiting[id(request)] = (request, role, self._now())
            return None

    def store(self, role: Role, request: ModelRequest, outcome: Outcome) -> None:
        """Keeps a live reply, unless it cannot be given again: a redirect, a refused key, or a broken stream."""
        with self._lock:
            if (waiting := self._waiting.pop(id(request), None)) is None:
                return
            if outcome.status in (400, 404) and request.body.get("previous_response_id") in self._replayed_ids:
                self.stop(
                    role,
                    Text(
                        "the provider refused to continue a recorded response; make a new recording",
                        "服务商拒绝接续录制的响应；请重新录制",
                    ),
                )
            is_whole = outcome.status == 200 and outcome.complete and outcome.response is not None
            if is_whole or (outcome.status >= 400 and outcome.status not in (401, 403)):
                call = RecordedCall(
                    role=role,
                    request=[],
                    status=outcome.status,
                    reply=self._mask.hide(
                        dumps(outcome.text if outcome.response is None else outcome.response).decode()
                    ),
                    headers=[(name, value) for name, value in outcome.headers if name.startswith("retry-after")],
                    start=waiting[2],
                    seconds=outcome.seconds,
                )
                self._add(request, call)

    def stop(self, role: Role, why: Text) -> NoReturn:
        who = _CALLERS[role]
        reason = with_detail(Text(f"a request of {who.en} needs a live call", f"{who.zh}的一次请求需要实时调用"), why)
        self.stop_reason = self.stop_reason or reason
        if self.replay is not None:
            self.replay.stopped = True
        self._trial.stop_before_live_call(role, reason)

    def stop_if_offline(self, role: Role) -> None:
        if self._settings.offline:
            self.stop(
                role,
                Text(
                    "requests of its kind, such as for embeddings, are not recorded", "此类请求（如向量嵌入）不会被录制"
                ),
            )

    @property
    def judge_answers(self) -> dict[str, str | None]:
        """The twin's: see `RecordedTrial.judge_answers`."""
        return self._old.judge_answers

    def keep_judge_answer(self, question: str, answer: str | None) -> None:
        with self._lock:
            self._new.judge_answers.setdefault(question, answer)

    def _recorded_outcome(self, role: Role, request: ModelRequest) -> Outcome | None:
        """Uses up the twin's reply to this request. Without one, it stops the trial unless that may go live."""
        text = self._text(request)
        calls = self._unused.get(self._key(role, text))
        call = calls.popleft() if calls else None
        if call is not None and call.status == UNANSWERED:
            self._waiting[id(request)] = (request, role, self._now())
            self._spend_time(call)  # which ends the trial, unless its budget has grown
        elif call is not None and (reply := self._mask.restore(call.reply)) is not None:
            self.counts.replayed += 1
            if self.replay is not None and self._settings.head_start is None:
                self.replay.replayed += role == "agent"
            self._add(request, replace(call, replayed=True))
            self._spend_time(call)
            body = loads(reply, object)
            response, plain = (body, "") if isinstance(body, dict) else (None, str(body))
            self._replayed_ids += [response["id"]] if response and response.get("id") else []
            return Outcome(call.status, response, plain, list(call.headers), call.seconds, replayed=True)
        if not self.allows_live_calls:
            self.stop(role, self._why_live(role, text, call))
        return None

    def _why_live(self, role: Role, text: str, match: RecordedCall | None) -> Text:
        if match is not None and match.status == UNANSWERED:
            return Text("the recorded trial ran out of time before the reply came", "录制的试验在收到回复前已超时")
        if match is not None:
            return Text("the recorded reply holds a secret that is not set here", "录制的回复含有此处未设置的密钥")
        if not self._old.calls:
            return Text("the recording lacks this trial", "录制中没有这次试验")
        ignore = self._settings.ignore
        left = (self._old.request_text(call) for calls in self._unused.values() for call in calls if call.role == role)
        return first_difference(without_ignored(text, ignore), (without_ignored(each, ignore) for each in left))

    def _spend_time(self, call: RecordedCall) -> None:
        """Counts an agent's call at its recorded latency. Time in which calls overlapped counts once."""
        if call.role == "agent" and call.status in (200, UNANSWERED):
            end = call.start + call.seconds
            seconds = min(call.seconds, max(end - self._replayed_until, 0.0))
            self._replayed_until = max(self._replayed_until, end)
            self._skipped += seconds
            self._trial.spend_time(seconds)

    def _now(self) -> float:
        """Seconds since the start, with the replayed calls' time. It is never before the end of one of those."""
        return max(time.monotonic() - self._began + self._skipped, self._replayed_until)

    def _add(self, request: ModelRequest, call: RecordedCall) -> None:
        new, known = self._new, len(self._new.lines)
        new.calls.append(replace(call, request=new.add_lines(self._text(request), self._places)))
        self._trial.save_call(AddedCall(new.calls[-1], new.lines[known:], self.counts, self.replay))

    def _text(self, request: ModelRequest) -> str:
        codec, _, rest = request_text(request).partition("\n")
        return self._mask.hide("\n".join([codec, _destination(request.url), rest]))

    def _key(self, role: Role, text: str) -> bytes:
        compared = role + without_ignored(text, self._settings.ignore)
        return hashlib.sha256(compared.encode("utf-8", "surrogatepass")).digest()

    @cached_property
    def _mask(self) -> SecretMask:
        return SecretMask(self._settings.secrets)

    @cached_property
    def _old(self) -> RecordedTrial:
        twin = self._twin
        if self._settings.head_start is not None:
            return RecordedTrial.decode(self._settings.head_start.recording)
        if twin is None or twin.recording is None:
            return RecordedTrial()
        old = RecordedTrial.decode(twin.recording)
        if twin.keep is None:
            return old
        replies = [at + 1 for at, call in enumerate(old.calls) if call.role == "agent" and call.status == 200]
        return RecordedTrial(lines=old.lines, calls=old.calls[: [0, *replies][min(twin.keep, len(replies))]])

    @cached_property
    def _unused(self) -> dict[bytes, deque[RecordedCall]]:
        """The twin's calls by request. A provider's error is among them only if the twin had to live with it."""
        by_request: defaultdict[bytes, deque[RecordedCall]] = defaultdict(deque)
        skips_errors = self._is_retry or self._old.ending in LOSSES
        for call in reversed(self._old.calls):
            later = by_request[self._key(call.role, self._old.request_text(call))]
            was_retried = bool(later) and later[0].status == 200
            is_providers_error = call.status not in (200, UNANSWERED, *_REJECTIONS)
            if not (is_providers_error and (skips_errors or was_retried or call.role == "judge")):
                later.appendleft(call)
        if self._is_retry and self._old.ending in LOSSES and by_request and self._settings.head_start is None:
            del by_request[next(iter(by_request))]  # its last reply may be what lost it
        return dict(by_request)


def _destination(url: str) -> str:
    """Writes a line with the host and the Azure deployment, since each may serve another model under one name."""
    parts = urlsplit(url)
    host = "localhost" if is_loopback(parts.hostname) else parts.hostname
    return dumps({"sent to": [host, *_DEPLOYMENT.findall(parts.path)]}).decode()


@dataclass(slots=True)
class RoleRecording:
    """One caller's view of a trial's recording. It is the `Recording` that an `Exchange` takes."""

    trial: TrialRecording
    role: Role

    def has_reply(self, request: ModelRequest) -> bool:
        return self.trial.has_reply(self.role, request)

    def answer(self, request: ModelRequest) -> Outcome | None:
        return self.trial.answer(self.role, request)

    def store(self, request: ModelRequest, outcome: Outcome) -> None:
        self.trial.store(self.role, request, outcome)

    def count_cost(self, cost_usd: float | None, *, replayed: bool) -> None:
        if replayed:
            self.trial.counts.replayed_usd += cost_usd or 0.0
        else:
            self.trial.paid_usd += cost_usd or 0.0

    def stop_if_offline(self) -> None:
        self.trial.stop_if_offline(self.role)

    def pass_through(self) -> None:
        if not self.trial.allows_live_calls:
            self.trial.stop(self.role, Text("requests of its kind are not recorded", "此类请求不会被录制"))
