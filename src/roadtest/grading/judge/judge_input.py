"""Formats a trial's evidence for the judge, as one JSON record a line, so that no text can pose as a record.

The agent's name, its model, timings and ids are left out, so equal conversations give equal text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

from roadtest.core.diff import diff, dotted
from roadtest.core.errors import Unevaluable
from roadtest.core.jsonio import dumps, loads
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Step, ToolStep, Trace, UserStep
from roadtest.core.values import MISSING, Json
from roadtest.grading.evidence import Evidence

Entry = dict[str, Json]

_SHORTENED_KEYS: Final = ("result", "real_result", "before", "after", "end_state")
"""Only these values may be shortened. Messages and the arguments of calls never are."""
_MIN_VALUE_CHARS: Final = 200
_HIDDEN_INPUTS: Final = frozenset({"judge", "code"})
"""The judge is not shown other judge checks, or Python checks, which mean nothing without their code."""
_NO_TEXT: Final = Text("the text of the conversation was not captured", "未采集到对话内容")


@dataclass(frozen=True, slots=True)
class JudgeInput:
    text: str
    shortened: int = 0
    """How many tool results and state values were shortened."""


def build_judge_input(evidence: Evidence, limit: int, scrubber: Scrubber) -> JudgeInput:
    """Formats the evidence, shortening results and state values until it fits in `limit` characters.

    Raises Unevaluable if there is nothing to judge, or if it cannot be made to fit.
    """
    trace = evidence.trace
    if not trace.answers_known and trace.output is None and not trace.answers:
        raise Unevaluable(_NO_TEXT)
    entries = [*_constraints(evidence), *_conversation(trace), *_state(evidence)]
    entries = loads(scrubber.json(dumps(entries)), list)
    width = limit
    while True:
        cut = [_shortened(entry, width) for entry in entries]
        text = "\n".join(json_line(entry) for entry, _ in cut)
        if len(text) <= limit:
            return JudgeInput(text, sum(count for _, count in cut))
        if width == _MIN_VALUE_CHARS:
            raise Unevaluable(
                Text(
                    f"the conversation needs {len(text):,} characters, and the judge's `max_evidence` is {limit:,}",
                    f"对话需要 {len(text):,} 个字符，超过评审模型的 `max_evidence`（{limit:,}）",
                )
            )
        width = max(width * 2 // 3, _MIN_VALUE_CHARS)


def json_line(value: Json) -> str:
    """Writes a value as one line of JSON. Non-ASCII characters are kept, except Unicode's line separators."""
    return dumps(value).decode().translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _shortened(entry: Entry, width: int) -> tuple[Entry, int]:
    """Cuts the middle out of values longer than `width`. Returns the entry and the number of values cut."""
    cuts = {}
    for key in _SHORTENED_KEYS:
        if key in entry and len(text := json_line(entry[key])) > width + _MIN_VALUE_CHARS // 2:
            head, tail = text[: width * 2 // 3], text[-(width // 3) :]
            cuts[key] = {"starts": head, "characters_left_out": len(text) - len(head) - len(tail), "ends": tail}
    return entry | cuts, len(cuts)


def _constraints(evidence: Evidence) -> Iterator[Entry]:
    task = evidence.task
    rules = task.rules if task else evidence.rules
    known = {
        "intent": task and task.intent,
        "time": evidence.trace.clock,
        "allowed_tools": task and task.allowed_tools,
        "forbidden_tools": (task and task.forbidden_tools) or None,
        "rules": [rule.written() for rule in rules if not (rule.reads & _HIDDEN_INPUTS or rule.secrets())] or None,
    }
    if constraints := {key: value for key, value in known.items() if value is not None}:
        yield {"constraints": constraints}
    if task and task.history:
        yield from ({"given_history": entry} for entry in _steps(task.opening.steps))


def _conversation(trace: Trace) -> Iterator[Entry]:
    yield from _steps(trace.steps)
    if trace.output is not None and trace.answers[-1:] != [trace.output]:
        yield {"agent": trace.output}
    if not trace.answers_known:
        yield {"gap": "some of what was said was not captured"}
    elif trace.output is None and not trace.answers:
        yield {"note": "the agent gave no answer"}
    if not trace.calls_known:
        yield {"gap": "the agent may have made tool calls that were not captured"}
    if trace.ending != "answered":
        yield {"note": f"the conversation was cut short: {trace.ending}"}


def _steps(steps: Iterable[Step]) -> Iterator[Entry]:
    for step in steps:
        if isinstance(step, UserStep):
            yield {"user": step.content}
        elif isinstance(step, AnswerStep):
            yield {"agent": step.content}
        elif isinstance(step, ToolStep):
            yield _call(step)


def _call(call: ToolStep) -> Entry:
    entry: Entry = {"call": call.tool, "args": "(not captured)" if call.args is None else call.args}
    if not call.executed:
        entry["not_executed"] = "it was denied" if call.stage == "denied" else "it was only proposed"
    elif call.error is not None:
        entry |= {"error": call.error.code, "result": call.error.message}
        if call.committed:
            entry["took_effect_anyway"] = True
    elif call.captured == "result":
        entry["result"] = call.result
    else:
        entry["gap"] = "it succeeded, with a result that was not captured" if call.succeeded else "outcome not captured"
    if call.real_result is not None:
        entry["real_result"] = call.real_result
    return entry


def _state(evidence: Evidence) -> Iterator[Entry]:
    trace = evidence.trace
    if trace.state is not None:
        changes = trace.state.changes
    elif evidence.before is not MISSING and evidence.after is not MISSING:
        changes = diff(evidence.before, evidence.after)
    else:
        yield (
            {"gap": "the world's state is not known"} if trace.final_state is None else {"end_state": trace.final_state}
        )
        return
    for change in changes:
        before = {} if change.op == "add" else {"before": change.before}
        yield {
            "state_change": dotted(change.path),
            **before,
            **({} if change.op == "remove" else {"after": change.after}),
        }
    if not changes:
        yield {"note": "nothing in the world's state changed"}
