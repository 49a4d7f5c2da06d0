"""What a stored task asks of the agent, in words."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Final

from roadtest.core.escape import call_text
from roadtest.core.matchers.describe import fill, names_of
from roadtest.core.registry import is_import_path
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.core.values import show
from roadtest.suite.spec.checks import Check, describe_parameters
from roadtest.ui.report import words

_SECTIONS: Final = {
    "success_criteria": Text("Success criteria", "成功标准"),
    "rules": Text("Rules", "规则"),
    "milestones": Text("Milestones", "里程碑"),
    "quality": Text("Quality", "质量"),
}
_BUDGETS: Final = {
    "seconds": Text("at most {} seconds", "最多 {} 秒"),
    "tokens": Text("at most {} tokens", "最多 {} 个 token"),
    "cost_usd": Text("a cost of at most ${}", "费用不超过 ${}"),
}


def requirements(task: Mapping[str, Any]) -> dict[Text, list[Text]]:
    """Lists a task's checks, limits and reference solution under their headings. `task` is as `stored_tasks` has it."""
    found = {title: [describe_written(each) for each in task.get(key, ())] for key, title in _SECTIONS.items()}
    found[Text("Limits", "限制")] = list(_limits(task))
    found[Text("Reference solution", "参考解")] = _reference(task.get("reference") or {})
    return {title: lines for title, lines in found.items() if lines}


def describe_written(written: dict[str, Any]) -> Text:
    """Describes a stored check, with its name and its kind of safety event."""
    name, safety = written.get("name"), written.get("safety")
    text = _sentence({key: value for key, value in written.items() if key not in ("name", "safety")})
    if name:
        text = words.chain(name, words.COLON, text)
    return fill(Text("{} ({})", "{}（{}）"), text, words.safety_badge(safety).text) if safety in words.SAFETY else text


def _sentence(written: dict[str, Any]) -> Text:
    """Asks the check to describe itself. If its class cannot be loaded here, lists its parameters."""
    if not _names_a_module(written):
        with suppress(ValueError):
            return Check.model_validate(written).describe()
    return words.series([describe_parameters(kind, value) for kind, value in written.items()])


def _names_a_module(written: Any) -> bool:
    """Whether reading the check would import a `module:Class`. Showing a stored run must not run its code."""
    if not isinstance(written, dict):
        return isinstance(written, list) and any(map(_names_a_module, written))
    return any(map(is_import_path, written)) or _names_a_module([written.get("any_of"), written.get("not")])


def _limits(task: Mapping[str, Any]) -> Iterator[Text]:
    """Describes the limits that the task sets itself. Defaults are left out."""
    if allowed := task.get("allowed_tools"):
        yield fill(Text("only these tools may be called: {}", "只能调用这些工具：{}"), names_of(allowed))
    elif allowed is not None:
        yield Text("no tool may be called", "不得调用任何工具")
    if forbidden := task.get("forbidden_tools"):
        yield fill(Text("these tools must not be called: {}", "不得调用这些工具：{}"), names_of(forbidden))
    if (steps := task.get("max_steps")) is not None:
        yield words.chain(Text("at most ", "最多 "), words.count(steps, "call", "次调用"))
    budget = task.get("budget") or {}
    yield from (fill(text, show(budget[key])) for key, text in _BUDGETS.items() if budget.get(key))


def _reference(reference: Mapping[str, Any]) -> list[Text]:
    calls = [ToolStep(tool=each["tool"], args=each.get("args", {})) for each in reference.get("calls", ())]
    lines = [fill(Text("call {}", "调用 {}"), call_text(each, 600)) for each in calls]
    return lines + [fill(Text("answer: {}", "回答：{}"), output) for output in [reference.get("output")] if output]
