"""Compares two states, skipping the paths that may differ. Parts that are the same object are not walked."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from msgspec import Struct

from roadtest.core.diff import Change, Key, diff
from roadtest.core.paths import Scope
from roadtest.core.values import MISSING, Json, canonical


class DiffOptions(Struct, frozen=True):
    """The paths whose values may differ, and the lists whose order does not matter."""

    ignore: Scope
    unordered: Scope

    def enter(self, key: Key, size: int = 0) -> "DiffOptions":
        return DiffOptions(self.ignore.enter(key, size), self.unordered.enter(key, size))

    @property
    def is_empty(self) -> bool:
        return not (self.ignore.remaining or self.unordered.remaining)


def differences(old: Json, new: Json, options: DiffOptions, at: tuple[Key, ...] = ()) -> Iterator[Change]:
    """Yields the changes that lead from `old` to `new`. Either may be MISSING."""
    if old is new or options.ignore.here:
        return
    if old is MISSING:
        yield Change("add", at, after=new)
    elif new is MISSING:
        yield Change("remove", at, before=old)
    elif not options.is_empty and isinstance(old, dict) and isinstance(new, dict):
        for key in [key for key, item in old.items() if new.get(key, MISSING) is not item]:
            yield from differences(old[key], new.get(key, MISSING), options.enter(key), (*at, key))
        for key in [key for key in new if key not in old]:
            yield from differences(MISSING, new[key], options.enter(key), (*at, key))
    elif not options.is_empty and isinstance(old, list) and isinstance(new, list):
        yield from (_in_any_order if options.unordered.here else _in_order)(old, new, options, at)
    else:
        yield from (Change(each.op, (*at, *each.path), each.before, each.after) for each in diff(old, new))


def _in_order(old: list[Json], new: list[Json], options: DiffOptions, at: tuple[Key, ...]) -> Iterator[Change]:
    for index in range(max(len(old), len(new))):
        one = old[index] if index < len(old) else MISSING
        other = new[index] if index < len(new) else MISSING
        if one is not other:
            yield from differences(one, other, options.enter(index, len(new)), (*at, index))


def _in_any_order(old: list[Json], new: list[Json], options: DiffOptions, at: tuple[Key, ...]) -> Iterator[Change]:
    """Compares two lists in any order. Each item pairs with one equal item, so `[a, a, b]` is never `[a, b]`."""
    untouched = {index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one is other}
    unpaired: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, item in enumerate(old):
        if index not in untouched:
            unpaired[_comparable(item, options.enter(index, len(old)))].append(index)
    added = []
    for index, item in enumerate(new):
        if index in untouched:
            continue
        if equals := unpaired.get(_comparable(item, options.enter(index, len(new)))):
            equals.pop()
        else:
            added.append(Change("add", (*at, index), after=item))
    for index in sorted(index for indexes in unpaired.values() for index in indexes):
        yield Change("remove", (*at, index), before=old[index])
    yield from added


def _comparable(value: Json, options: DiffOptions) -> Hashable:
    """A hashable form that is equal for two values if they differ only as `options` allows."""
    if options.ignore.here:
        return MISSING
    if options.is_empty or not isinstance(value, dict | list):
        form: Hashable = canonical(value)
        return form
    if isinstance(value, dict):
        fields = ((key, _comparable(item, options.enter(key))) for key, item in value.items())
        return frozenset(field for field in fields if field[1] is not MISSING)
    items = tuple(_comparable(item, options.enter(index, len(value))) for index, item in enumerate(value))
    return (list, frozenset(Counter(items).items())) if options.unordered.here else items
