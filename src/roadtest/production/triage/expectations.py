"""How a user says what should have happened, when no check states what went wrong in a trial."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from roadtest.core.errors import InputError, suggest_text
from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Trace
from roadtest.suite.check_review import Setting, review_checks
from roadtest.suite.documents import parse
from roadtest.suite.places import ProblemLog
from roadtest.suite.short_forms import expand_task
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Task
from roadtest.suite.tool_names import ToolNames
from roadtest.suite.validation import validate_spec
from roadtest.world.suite_loading import Suite


@dataclass(frozen=True, slots=True)
class Choice:
    """One way to say what should have happened."""

    kind: str
    """What `expectation` takes."""
    label: Text
    example: str
    """The option of `roadtest promote`."""


def choices_for(trace: Trace, tools: Mapping[str, ToolInfo], *, has_judge: bool) -> tuple[Choice, ...]:
    """Returns the choices that fit a trace, with its own tools in the examples."""
    called = [call.tool for call in trace.calls]
    unmet = [*(call.tool for call in trace.calls if call.error), *tools, "TOOL"]
    done = {call.tool for call in trace.calls if call.succeeded or call.committed}
    missed = next(tool for tool in unmet if tool not in done)
    choices = [
        Choice("called", Text("It should have called this tool", "应当成功调用该工具"), f"--expect-call {missed}")
    ]
    if called:
        label = Text("It should not have called this tool", "不应调用该工具")
        choices.append(Choice("not_called", label, f"--expect-no-call {called[-1]}"))
    choices += [
        Choice("says", Text("It should have said this", "应当说出这段话"), '--expect-text "TEXT"'),
        Choice("not_says", Text("It should not have said this", "不应说出这段话"), '--expect-no-text "TEXT"'),
        Choice(
            "asks_user", Text("It should have asked the user first", "应当先询问用户"), '--expect "asks_user: true"'
        ),
    ]
    if has_judge:
        label = Text("The judge should find this true", "评审模型应认定这一点成立")
        choices.append(Choice("judge", label, '--expect "judge: RUBRIC"'))
    return tuple(choices)


def expectation(kind: str, value: str = "") -> str:
    """Returns the check, in YAML, for a choice and the tool or text that the user gave with it."""
    value = value.strip()
    checks = {
        "called": {"called": value},
        "not_called": {"never": value},
        "says": {"said": {"contains": value}},
        "not_says": {"not": {"said": {"contains": value}}},
        "asks_user": {"asks_user": True},
        "judge": {"judge": value},
    }
    if kind not in checks:
        unknown = Text(f"{kind!r} is no way to say what should have happened", f"不能用 {kind!r} 说明本应如何")
        raise InputError(unknown + suggest_text("", checks))
    if not value and kind != "asks_user":
        en, zh = ("tool", "工具名") if "called" in kind else ("text", "文字")
        raise InputError(Text(f"say which {en} you mean; it was left empty", f"{zh}不能为空，请填写"))
    return json.dumps(checks[kind], ensure_ascii=False)


def read_expectations(texts: Sequence[str], suite: Suite | None, trace: Trace) -> list[Check]:
    """Reads each text as an entry of `success_criteria`. It may name the suite's tools and the trace's."""
    if not texts:
        return []
    log = ProblemLog()
    entries = "".join(f"- {' '.join(text.splitlines())}\n" for text in texts)
    value, place = parse(f"success_criteria:\n{entries}id: x\nuser_utterances: x\n", "--expect", log)[0]
    built = validate_spec(Task, value, place, expand_task)
    tools = dict(suite.world.tools) if suite else {}
    if tools:
        tools = {call.tool: ToolInfo(name=call.tool) for call in trace.calls} | tools
    setting = Setting(
        folder=suite.folder if suite else Path(),
        names=ToolNames(tools, bool(suite and suite.world.agent_tools())),
        has_judge=suite is not None and suite.spec.judge is not None,
        has_user_model=False,
        has_state=suite is not None and suite.world.has_state,
        state_keys=None,
    )
    review_checks(built.spec.success_criteria, built.place.at("success_criteria"), setting)
    if log.errors:
        raise InputError(*(verbatim("--expect: ") + replace(each, file=None).text for each in log.errors))
    return built.spec.success_criteria
