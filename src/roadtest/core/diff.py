"""The difference between two states, as a list of changes that can be applied again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from roadtest.core.values import Json, show

Key = str | int


class Change(Struct, frozen=True, omit_defaults=True):
    """One value that was added, removed or replaced. `path` holds object keys as text and list indexes as numbers."""

    op: Literal["add", "remove", "replace"]
    path: tuple[Key, ...]
    before: Any = None
    after: Any = None

    def __str__(self) -> str:
        place = dotted(self.path)
        if self.op == "add":
            return f"+ {place}: {show(self.after)}"
        if self.op == "remove":
            return f"- {place}: {show(self.before)}"
        return f"~ {place}: {show(self.before)} → {show(self.after)}"


def dotted(path: Sequence[Key]) -> str:
    """Formats a path as users write it: `refunds[0].amount`. The empty path, for the whole value, is `$`."""
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return text.removeprefix(".") or "$"


def diff(before: Json, after: Json) -> list[Change]:
    """Lists every change from `before` to `after`. Parts that are the same object in both are skipped."""
    return list(_walk(before, after, ()))


def _walk(before: Json, after: Json, path: tuple[Key, ...]) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key, old in before.items():
            if key not in after:
                yield Change("remove", (*path, key), before=old)
            elif after[key] is not old:
                yield from _walk(old, after[key], (*path, key))
        if after.keys() != before.keys():
            yield from (Change("add", (*path, key), after=new) for key, new in after.items() if key not in before)
    elif isinstance(before, list) and isinstance(after, list):
        removed = _removed(before, after)
        kept = [(index, old) for index, old in enumerate(before) if index not in removed]
        for (index, old), new in zip(kept, after, strict=False):
            if new is not old:
                yield from _walk(old, new, (*path, index))
        for index in range(len(before), len(after)):
            yield Change("add", (*path, index), after=after[index])
        for index in sorted(removed, reverse=True):
            yield Change("remove", (*path, index), before=before[index])
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Change("replace", path, before, after)


def _removed(before: list[Json], after: list[Json]) -> set[int]:
    """Picks the indexes that a shorter list has lost: records that are missing from its middle, or else its end."""
    lost, removed = len(before) - len(after), set[int]()
    for number, new in enumerate(after if lost > 0 else ()):
        start = number + len(removed)
        if isinstance(new, dict) and new != before[start]:
            candidates = range(start, number + lost + 1)
            same = next((index for index in candidates if before[index] == new), None)
            was = same or max(candidates, key=lambda index: _fields_shared(before[index], new))
            removed.update(range(start, was))
    return removed.union(range(len(after) + len(removed), len(before)))


def _fields_shared(old: Json, new: dict[str, Json]) -> int:
    return sum(key in old and old[key] == value for key, value in new.items()) if isinstance(old, dict) else 0


def apply(state: Json, changes: Iterable[Change]) -> Json:
    """Returns the state after `changes`. Does not edit `state`, and shares the unchanged parts with it."""
    top = [state]
    copied: dict[int, Json] = {}
    for change in changes:
        parent: Json = top
        *parents, last = (0, *change.path)
        for key in parents:
            if id(parent[key]) not in copied:
                parent[key] = parent[key].copy()
                copied[id(parent[key])] = parent[key]
            parent = parent[key]
        if change.op == "remove":
            del parent[last]
        elif change.op == "add" and isinstance(parent, list):
            parent.append(change.after)
        else:
            parent[last] = change.after
    return top[0]
