"""Finding names in rules that look like misspellings. A rule about a misspelt tool or argument can never fail."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from roadtest.core.jsonio import loads
from roadtest.core.matchers.syntax import OPERATORS
from roadtest.core.names import nearest, nearest_key
from roadtest.core.trace import ToolStep

KeyPath = tuple[str, ...]
"""`args` or `result`, and then the keys that lead to a value in it. Lists add no step."""

_MAX_KEYS = 2000
"""The most keys that are remembered for one tool, since the keys of a result may be ids."""


class SeenNames:
    """Collects the tools that a run called, and the keys in the arguments and results of those that rules name."""

    def __init__(self, rule_names: Mapping[str, Sequence[KeyPath]]) -> None:
        self._rule_names = rule_names
        self._keys: defaultdict[str, set[KeyPath]] = defaultdict(set)
        self._offered: set[str] = set()

    def add_offered(self, tools: Iterable[str]) -> None:
        """Takes the tools that a trial offered to its model, where only the model proxy saw its calls."""
        self._offered.update(tools)

    def out_of_sight(self, declared_tools: Iterable[str]) -> list[str]:
        """Returns the tools that rules name and that the proxy could not have seen, since no model was offered them."""
        known = {*declared_tools, *self._keys, *self._offered}
        unknown = [tool for tool in sorted(self._rule_names) if tool not in known]
        return [tool for tool in unknown if not nearest(tool, self._keys)] if self._offered else []

    def add(self, calls: Iterable[ToolStep]) -> None:
        for call in calls:
            if call.error is not None and call.error.code == "UNKNOWN_TOOL":
                continue
            keys = self._keys[call.tool]
            if (wanted := self._rule_names.get(call.tool)) and not keys.issuperset(wanted):
                found = _key_paths({"args": call.args, "result": _as_data(call.result)})
                keys.update(key for key in found if len(keys) < _MAX_KEYS or key in wanted)

    def near_misses(self, declared_tools: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Yields each name in a rule that was never seen or declared, with the seen name that it nearly matches."""
        declared = {*declared_tools, *self._offered}
        for tool, paths in sorted(self._rule_names.items()):
            if tool in self._keys:
                for path in paths:
                    if path not in self._keys[tool] and (near := _nearest_path(path, self._keys[tool])):
                        yield ".".join((tool, *path)), ".".join((tool, *near))
            elif tool not in declared and (near_tool := nearest(tool, self._keys)):
                yield tool, near_tool


def _nearest_path(path: KeyPath, seen: set[KeyPath]) -> KeyPath | None:
    """A seen key that is spelt much like this one, or an argument of the same name at another depth."""
    parent, key = path[:-1], path[-1]
    if near := nearest_key(key, (each[-1] for each in seen if each[:-1] == parent)):
        return (*parent, near)
    elsewhere = (each for each in seen if each[0] == "args" and key in (each[-1], ".".join(each[1:])))
    return min(elsewhere, default=None) if parent == ("args",) else None


def _key_paths(value: Any) -> Iterator[KeyPath]:
    pending: list[tuple[KeyPath, Any]] = [((), value)]
    while pending:
        path, item = pending.pop()
        if path:
            yield path
        if isinstance(item, dict):
            pending.extend(((*path, key), inner) for key, inner in item.items())
        elif isinstance(item, list):
            pending.extend((path, inner) for inner in item if isinstance(inner, dict | list))


def paths_named(matcher: Any, path: KeyPath) -> Iterator[KeyPath]:
    """Yields the fields that a matcher names in the value at `path`."""
    if isinstance(matcher, list):
        for item in matcher:
            yield from paths_named(item, path)
    elif isinstance(matcher, dict):
        for key, inner in matcher.items():
            if key not in OPERATORS:
                yield (*path, key)
                yield from paths_named(inner, (*path, key))
            elif key != "schema":
                yield from paths_named(inner, path)


def _as_data(result: Any) -> Any:
    """Checks read a result that is JSON text as data."""
    with suppress(ValueError, RecursionError):
        return loads(result, object) if isinstance(result, str) else result
    return result
