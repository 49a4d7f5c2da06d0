"""Validates the names of tools and arguments, so that a misspelt `never` cannot pass unnoticed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from roadtest.core.errors import suggest, suggest_text
from roadtest.core.names import nearest
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.suite.places import Place


@dataclass(frozen=True, slots=True)
class ToolNames:
    known: Mapping[str, ToolInfo]
    """Empty if the tools are not known."""
    partial: bool = False
    """The agent has tools of its own, so a name that is not known is a mistake only if it is nearly a known one."""

    def tool(self, name: str, place: Place) -> None:
        if not self.known:
            if " " in name:
                place.warn(f"{name!r} is read as one tool's name; separate several names with commas")
        elif name not in self.known and (not self.partial or nearest(name, self.known)):
            advice = suggest_text(name, self.known)
            if not advice.en.endswith("?"):
                advice += Text(
                    "; a tool of the agent's own is declared under `tools:`", "；智能体自己的工具要在 `tools:` 下声明"
                )
            place.error(
                Text(f"unknown tool {name!r} in `{place.key}`", f"`{place.key}` 中的工具 {name!r} 不存在") + advice
            )

    def tools(self, names: Iterable[str], place: Place) -> None:
        for index, name in enumerate(names):
            self.tool(name, place.at(index))

    def argument(self, tool: str, name: str, place: Place) -> None:
        valid = self.known[tool].argument_names if tool in self.known else None
        if valid is not None and name not in valid:
            place.error(f"the tool {tool!r} has no argument {name!r}{suggest(name, valid) or '; it takes none'}")

    def arguments(self, tool: str, names: Iterable[str], place: Place) -> None:
        for index, name in enumerate(names):
            self.argument(tool, name, place.at(index))
