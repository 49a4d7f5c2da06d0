"""Drafts a task from a trial: the user's turns, the clock, the faults, the state and the task's name."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Any, Final

from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.jsonio import dumps
from roadtest.core.personal_data import PERSONAL
from roadtest.core.private_values import FIXED_FORMS
from roadtest.core.run import Run
from roadtest.core.secrets import is_opaque_id
from roadtest.core.text import Lang, Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import AnswerStep, ModelStep, ToolStep, Trace, UserStep
from roadtest.core.trial import Trial
from roadtest.core.values import MASK, MISSING, Json, merge_patch, same
from roadtest.grading.grader import Fixtures
from roadtest.grading.patterns import took_effect
from roadtest.production.triage.anonymization import AllowList, Anonymizer
from roadtest.production.triage.failure_causes import ran_here, writes
from roadtest.production.triage.fields import KeyCounts, fields_in, name_words
from roadtest.production.triage.redaction import Redactor
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

Written = dict[str, Any]
"""A task, a check or a tool in the form in which a suite writes it."""

TAG: Final = "badcase"
MASK_FILLER: Final = "0000"
"""Stands for a credential that was masked before the trace was stored."""

_CREDENTIAL_FIELD: Final = r"(?i)(?:pin|otp)(?:_?code)?|cv[vc]|pass(?:word|code)|pwd|verification_?code|密码|验证码"
_LONGEST_SLUG: Final = 48
_VERSION: Final = r"[vV]?\d{1,4}(?:[.-]\d{1,2}){0,3}|(?=\d*[a-f])[0-9a-f]{7,40}|[A-Za-z]"
_QUESTION: Final = "(?i)[?？]|please|请"
_HANG_UP: Final = r"###[A-Z-]+###"
"""How the simulated users of public benchmarks end a conversation."""
_TRANSIENT: Final = r"(?i)TIME_?OUT|DEADLINE|RATE_LIMIT|UNAVAILABLE|OVERLOAD|CONNECT|NETWORK|GATEWAY|(?<!\d)5\d\d(?!\d)"


@dataclass(frozen=True, slots=True, kw_only=True)
class BadCase:
    """A trial, and everything else that promoting it may use."""

    run: Run
    trial: Trial
    key: bytes
    """The redaction key."""
    fixtures: Fixtures
    suite: Suite | None = None
    task: Written | None = None
    """The task that the trial was graded by, as it was then."""
    others: Sequence[Trace] = ()
    """More of the run's traces, for the key names and types of tools that this one did not call."""
    expect: Sequence[Check] = ()
    """What the user says should have happened."""
    keep: Collection[str] = ()
    """The fields and tools whose values the user wants kept."""
    lang: Lang = "en"
    """The language of the task's comments, its intent and the names of its checks."""

    @property
    def tools(self) -> Mapping[str, ToolInfo]:
        return self.suite.world.tools if self.suite else {}

    @property
    def rules(self) -> list[Check]:
        return self.suite.spec.rules if self.suite else []


@dataclass(frozen=True, slots=True)
class Draft:
    """A task without its tools and derived checks, and the trace with the same values replaced."""

    task: Written
    trace: Trace
    free_text: list[str]
    """Sentences from the trace's calls that were kept."""


class TaskDrafter:
    """Makes drafts from one bad case. They differ in which of the trace's values they keep."""

    def __init__(self, case: BadCase, recorded: Trace) -> None:
        self._case = case
        suite, expected = case.suite, [each.written() for each in case.expect]
        own_checks = list(Task.model_validate(case.task).checks()) if case.task else []
        fixed = [*case.rules, *filter(_cannot_take_pseudonyms, own_checks)]
        self._finder = Redactor(case.key, (), fixed, PERSONAL)
        self._fixed = {each.text.casefold() for check in fixed for each in fields_in(check.written())}
        has_json_state = suite is not None and not suite.world.source.external and suite.world.fixture is not MISSING
        fixture = suite.world.fixture if suite and has_json_state else None
        self._state = merge_patch(fixture, (case.task or {}).get("setup", {}).get("state") or {}) if fixture else None

        # Values of a fixed form go first, in the state too, since the trace may hold their pseudonyms already.
        kinds = [kind for kind in FIXED_FORMS if kind.name != "code"]
        redactor = Redactor(case.key, suite.spec.redaction.patterns if suite else (), fixed, kinds)
        trace, (self._task, self._expected, state) = redactor.together(recorded, [case.task, expected, self._state])
        if MASK in dumps(case.trial.trace.steps).decode():
            state = _with_filler(state)
        own_tools = (case.task or {}).get("tools", {})
        for name, tool in own_tools.items():  # in `{password: string}`, the type is no password
            self._task["tools"][name] |= {"parameters": tool["parameters"]} if "parameters" in tool else {}

        # Data outside the suite cannot be given pseudonyms, so a task that ran on it keeps the values that it had.
        outside = (suite and suite.world.source.external) or any(call.declared for call in trace.calls)
        self._own_text = dumps(self._task).decode() if outside and ran_here(trace) and case.task else ""
        allowed = AllowList(
            checks=[*case.rules, *own_checks, *case.expect],
            tools=suite.world.tools_for(Task.model_validate(case.task)) if suite and case.task else case.tools,
            fixture=state,
            own_task=self._task,
            fields=case.keep,
            is_fixed=lambda value: value.casefold() in self._fixed or value in self._own_text,
        )
        varying = set() if ran_here(trace) else KeyCounts(case.others).varying(trace)
        self.anonymizer = Anonymizer(trace, allowed, self._finder, varying, name_words(recorded))
        self._new_state = self.anonymizer.suite_data(state, by_field=True)

    def draft(self, needed: Collection[str]) -> Draft:
        """Returns a draft in which the `needed` values stay, beside those that always do."""
        case, table = self._case, self.anonymizer.table(needed)
        trace = self.anonymizer.trace(table)
        own, expected = self.anonymizer.suite_data([self._task, self._expected], table)
        task = {**(own or {}), **_conversation(case.trial, trace, own), **self._labels(own or {})}
        task["success_criteria"] = [*task.get("success_criteria", ()), *expected]
        mentioned = fold(dumps([task, trace.steps]).decode().replace("\\n", " "))
        if (patch := _pseudonym_patch(self._state, self._new_state, mentioned)) is not MISSING:
            task["setup"]["state"] = _combined(task["setup"].get("state"), patch)
        if not ran_here(trace) or own is None:
            task["setup"]["faults"] = _faults(case, trace)
        if trace.origin and trace.origin.format == "guard":  # it hears only the user, as will the task's rules
            trace.answers_known = True
        if not ran_here(trace):  # its time includes the user's
            trace = replace(trace, seconds=trace.seconds if "seconds" in task.get("budget", ()) else None)
        return Draft(task, trace, self.anonymizer.free_text(table))

    def name(self, cause: Text) -> Written:
        """Returns the task's id and intent. The id is also the file's name, so it is plain ASCII."""
        cause = cause.map(self.anonymizer.text)
        words = shorten(" ".join(re.findall("[a-z0-9]+", cause.en.lower())), _LONGEST_SLUG, placeholder="")
        intent = self.anonymizer.suite_data((self._task or {}).get("intent"))
        default = Text(f"Do not repeat this bad case ({cause.en})", f"不再出现这个坏例（{cause.zh}）")
        return {
            "id": f"{words.replace(' ', '_') or TAG}-{self._mark()}",
            "intent": intent or default.say(self._case.lang),
        }

    def _mark(self) -> str:
        """Returns a few characters that stand for the trial, and from which its id cannot be guessed."""
        return self._finder.draw(f"{self._case.run.id}/{self._case.trial.id}", string.hexdigits[:16], 6)

    def _labels(self, own: Written) -> Written:
        """Returns the tags and metadata. A trace's id, version and tags may name a customer, so few of them go in."""
        run, trial, suite = self._case.run, self._case.trial, self._case.suite
        is_own = trial.trace.origin is None and self._case.task and self.anonymizer.text(trial.id) == trial.id
        shown = trial.id if is_own or is_opaque_id(trial.id) else f"#{self._mark()}"
        metadata = {"source": f"{self.anonymizer.text(run.name) if run.name else run.id}/{shown}"}
        if trial.trace.origin and re.fullmatch(_VERSION, trial.trace.origin.version or ""):
            metadata["source_version"] = trial.trace.origin.version or ""
        known = {tag for task in suite.tasks for tag in task.tags} if suite else set()
        return {
            "id": TAG,
            "tags": list(dict.fromkeys([TAG, *own.get("tags", ()), *(tag for tag in trial.tags if tag in known)])),
            "tier": "smoke" if own.get("tier") == "smoke" else "full",
            "metadata": own.get("metadata", {}) | metadata,
        }


def _with_filler(state: Json) -> Json:
    """Gives the state's PINs and passwords the value that masked ones get in the trace, so that the two still match."""
    if isinstance(state, dict):
        return {
            key: MASK_FILLER if isinstance(item, str) and re.fullmatch(_CREDENTIAL_FIELD, key) else _with_filler(item)
            for key, item in state.items()
        }
    return [_with_filler(item) for item in state] if isinstance(state, list) else state


def _cannot_take_pseudonyms(check: Check) -> bool:
    """Whether a check holds values in a form that cannot be rewritten: as a secret, in a regex, or in a path."""
    kind, written = check.evaluator, repr(check.written())
    paths = kind.state_paths() or ([written] if "state" in kind.reads() else [])
    return bool(kind.secrets()) or "\\" in written or any("@" in path for path in paths)


def _conversation(trial: Trial, trace: Trace, own: Written | None) -> Written:
    """Returns the task's keys for what the user says, and its set-up."""
    setup = dict((own or {}).get("setup", {}))
    opening, replies = turns(trace)
    user = {"replies": replies} if replies else None
    if own is not None and (ran_here(trace) or opening is None):
        task = Task.model_validate(own)
        keys: Written = {"user_utterances": [task.user_utterances[trial.utterance % len(task.user_utterances)]]}
        if task.user and task.user.is_played:
            keys["user"] = user
        return {**keys, "setup": setup}
    if opening is None:
        raise InputError(
            Text(
                f"trial {trial.id!r} holds none of the user's words, so it cannot become a task; "
                "turn on content capture where it was recorded",
                f"试验 {trial.id!r} 没有记录用户的原话，无法转成任务；请在记录端开启内容采集",
            )
        )
    clock = trace.clock or setup.get("clock") or trace.started_at
    keys = {"user_utterances": [opening], "user": user, "history": [], "single_step": False}
    return {**keys, **({} if own else _step_limit(trace) | _approvals(trace)), "setup": {**setup, "clock": clock}}


def _approvals(trace: Trace) -> Written:
    """Returns `approvals` that deny each tool whose calls were denied, and never approved, in the trace."""
    approved = {call.tool for call in trace.calls if call.approved}
    denied = {call.tool: False for call in trace.calls if call.stage == "denied" and call.tool not in approved}
    return {"approvals": denied} if denied else {}


def _step_limit(trace: Trace) -> Written:
    """Returns a `max_steps` that the recorded agent exceeds only if it exceeded its limit in the trace."""
    usual, made = Task.model_fields["max_steps"].default, len(trace.calls)
    if trace.ending == "over_steps" and made:
        return {"max_steps": min(made - 1, usual)}
    return {"max_steps": 2 * made} if 2 * made > usual else {}


def _faults(case: BadCase, trace: Trace) -> list[Written]:
    # A write that timed out may have taken effect, unless the user says that it still had to be made.
    due = {call.tool for check in case.expect for call in check.evaluator.expected_calls()}
    due -= {call.tool for call in trace.calls if call.succeeded}
    faults = tool_faults(trace, {call.tool for call in trace.calls if writes(call, case.tools)} - due)
    agents = case.suite.spec.agents.values() if case.suite else ()
    takes_them = bool(agents) and all(hasattr(agent, "model") for agent in agents)
    return faults + (model_faults(trace) if takes_them and trace.ending == "answered" else [])


def turns(trace: Trace) -> tuple[str | None, list[dict[str, str]]]:
    """Returns the user's first message, and the later ones as replies. An answer to a question waits for a question."""
    said: list[tuple[str, str]] = []
    answer, pending = "", []
    for step in trace.steps:
        if type(step) is UserStep:
            pending += [text] if (text := re.sub(_HANG_UP, "", step.content).strip()) else []
            continue
        if pending:
            said.append((answer, "\n".join(pending)))
            answer, pending = "", []
        if type(step) is AnswerStep:
            answer = step.content
    if pending and (not said or trace.ending != "answered"):
        said.append((answer, "\n".join(pending)))
    replies = [{"when": _QUESTION if re.search(_QUESTION, before) else ".*", "say": text} for before, text in said[1:]]
    return (said[0][1] if said else None), replies


def is_fault(call: ToolStep, calls: list[ToolStep]) -> bool:
    """Whether a call's error was a passing fault, such as a time-out, and not the tool's answer to its arguments."""
    if call.error is None or call.refused:
        return call.injected
    if call.injected or re.search(_TRANSIENT, call.error.code):
        return True
    at = next(at for at, each in enumerate(calls) if each is call)
    retry = next((each for each in calls[at + 1 :] if each.error is None), None)
    return retry is not None and retry.tool == call.tool and same(retry.args, call.args)


def tool_faults(trace: Trace, writing: set[str]) -> list[dict[str, Any]]:
    """Returns the faults that repeat the trace's passing errors. A write that timed out commits first."""
    calls = [call for call in trace.executed_calls if not call.refused]
    counts: Counter[str] = Counter()
    faults: dict[str, dict[str, Any]] = {}
    for call in calls:
        counts[call.tool] += 1
        if not is_fault(call, calls):
            continue
        outcome = {"returns": call.result}
        if call.error is not None:
            outcome = {"error": call.error.code, "retry_after": call.error.retry_after}
        if call.committed or (call.tool in writing and took_effect(call)):
            outcome["when"] = "after"
        fault = faults.setdefault(repr((call.tool, outcome)), {"tool": call.tool, "call": [], **outcome})
        fault["call"].append(counts[call.tool])
    return list(faults.values())


def model_faults(trace: Trace) -> list[dict[str, Any]]:
    numbers: dict[str, list[int]] = {}
    for number, step in enumerate((step for step in trace.steps if type(step) is ModelStep), 1):
        if step.error is not None:
            numbers.setdefault(step.error.code, []).append(number)
    return [{"model": True, "call": calls, "error": code} for code, calls in numbers.items()]


def fold(text: str) -> str:
    """Removes case, width and punctuation, in which two spellings of one value may differ."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def _pseudonym_patch(old: Json, new: Json, mentioned: str, in_mentioned_record: bool = False) -> Json:
    """Returns the merge patch that puts into the state the pseudonyms that the task mentions, or else MISSING.

    A key is copied and not moved, since to remove the old one the patch would have to name it.
    """
    if same(old, new):
        return MISSING
    if isinstance(old, list) and isinstance(new, list):
        patches = (_pseudonym_patch(*pair, mentioned, in_mentioned_record) for pair in zip(old, new, strict=True))
        return new if any(patch is not MISSING for patch in patches) else MISSING
    if not (isinstance(old, dict) and isinstance(new, dict) and len(old) == len(new)):
        is_telling = in_mentioned_record or not re.fullmatch(r".{0,3}|\d{4}", str(new))  # those turn up by chance
        return new if is_telling and _is_mentioned(new, mentioned) else MISSING
    patch = {}
    for (key, item), (new_key, new_item) in zip(old.items(), new.items(), strict=True):
        is_mentioned = _is_mentioned(new_key, mentioned)
        if key != new_key:
            change = new_item if is_mentioned else MISSING
        else:
            change = _pseudonym_patch(item, new_item, mentioned, is_mentioned)
        if change is not MISSING:
            patch[new_key] = change
    return patch or MISSING


def _is_mentioned(value: Json, mentioned: str) -> bool:
    text = fold(str(value))
    return (text[-10:] if text.isdigit() else text) in mentioned  # a country code may be left out


def _combined(first: Json, second: Json) -> Json:
    """Returns one merge patch that does what both do. Unlike `merge_patch`, it keeps the nulls that remove keys."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _combined(first.get(key), item) for key, item in second.items()}
