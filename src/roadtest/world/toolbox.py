"""The tools that the gateway serves in one trial."""

from collections.abc import Mapping

from roadtest.spec.task import Task
from roadtest.world.declared import CannedTool, DescribedTool
from roadtest.world.tools import Tool


class Toolbox(dict[str, Tool]):
    """The tools that the gateway serves in one attempt at a task, by name."""

    __slots__ = ("complete", "complete_if_taken", "unserved")

    def __init__(self, tools: Mapping[str, Tool], task: Task) -> None:
        own = {name for name, tool in tools.items() if isinstance(tool, DescribedTool)}
        shown = [name for name in tools if task.available_tools is None or name in task.available_tools]
        self.unserved = [name for name in shown if name in own and not task.single_step]
        """The names of tools that are only described, which the agent must have itself."""
        super().__init__(
            (name, CannedTool(tool.info, tool.results) if isinstance(tool, CannedTool) else tool)
            for name, tool in tools.items()
            if name in shown and name not in self.unserved
        )
        self.complete = bool(tools) and not own
        """True if the agent has no other tools, so that the gateway sees every call."""
        self.complete_if_taken = bool(own) and task.single_step
        """True if the gateway sees every call provided that the agent fetches or calls these tools, and not its own."""
