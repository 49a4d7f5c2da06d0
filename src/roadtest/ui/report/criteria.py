"""What a stored task asks of the agent, in words."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from roadtest.core.escape import call_text
from roadtest.core.matchers.describe import fill, names_of
from roadtest.core.registry import is_import_path
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.suite.spec.checks import Check, describe_parameters
from roadtest.ui.report import words

_SECTIONS: Final = {
    "success_criteria": Text("Success criteria", "成功标准"),
    "rules": Text("Rules", "规则"),
    "milestones": Text("Milestones", "里程碑"),
    "quality": Text("Quality", "质量"),
}
_BOUNDS: Final = {
    "allowed_tools": Text("Allowed tools", "允许的工具"),
    "forbidden_tools": Text("Forbidden tools", "禁用的工具"),
}


def requirements(task: Mapping[str, Any]) -> dict[Text, list[Text]]:
    """Lists a task's checks, bounds and reference solution under their headings. `task` is as `stored_tasks` has it."""
    found = {title: [describe_written(each) for each in task.get(key, ())] for key, title in _SECTIONS.items()}
    found |= {title: [names_of(task[key])] for key, title in _BOUNDS.items() if task.get(key)}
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


def _reference(reference: Mapping[str, Any]) -> list[Text]:
    calls = [ToolStep(tool=each["tool"], args=each.get("args", {})) for each in reference.get("calls", ())]
    lines = [fill(Text("call {}", "调用 {}"), call_text(each, 600)) for each in calls]
    return lines + [fill(Text("answer: {}", "回答：{}"), output) for output in [reference.get("output")] if output]
