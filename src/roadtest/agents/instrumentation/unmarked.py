"""Tools that a task names, but that `roadtest.tool` does not mark. A rule about one would hold for ever."""

from typing import Any

from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.decorator import Switch
from roadtest.core.errors import suggest
from roadtest.core.text import Text
from roadtest.spec.task import Task


def doubt_unmarked_tools(episode: TrialContext) -> None:
    """After a turn whose calls only the marks vouch for."""
    tools = episode.gateway.tools
    if not Switch.names or tools.complete:
        return
    unseen = _named_tools(episode.task) - Switch.names
    if tools or tools.unserved:  # the suite's tools are known, and the gateway sees calls to those that it serves
        unseen.intersection_update(tools.unserved)
    for name in sorted(unseen):
        hint = suggest(name, Switch.names)
        episode.report_gap(
            Text(
                f"the task names {name}, which no @roadtest.tool marks, so its calls are unknown{hint}",
                f"任务提到了 {name}，但没有函数用 @roadtest.tool 标记为该工具，因此对它的调用未知",
            )
        )


def _named_tools(task: Task) -> set[str]:
    names = set(task.forbidden_tools)
    waiting: list[Any] = [*task.success_criteria, *task.rules]
    while waiting:
        value = waiting.pop()
        if isinstance(tool := getattr(value, "tool", None), str):
            names.add(tool)
        elif isinstance(value, list):
            waiting += value
        elif hasattr(value, "model_fields_set"):
            waiting += [getattr(value, name) for name in value.model_fields_set]
    return names
