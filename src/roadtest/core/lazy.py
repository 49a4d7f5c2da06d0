"""Copy-on-read copies of a large JSON value, so that a trial copies only the parts that its tools touch.

This pays: on a 5 MB fixture with one record edited, copying and diffing take 14 ms a trial, against 330 ms with a whole
copy.

A part that has not been read yet is a `Frozen` placeholder, which cannot be edited. So code that bypasses `LazyDict`'s
methods may fail, but can never change another trial's state. Types are compared exactly here, because subclasses of
dict and list have to be converted by `plain`.
"""

import marshal
import threading
from collections.abc import Iterator
from typing import Any

from roadtest.core.values import MISSING, Json, merge_patch, plain

_SMALL = 200
"""An object with no more values than this, at all depths, is copied whole into plain dicts and lists."""

_thawing = threading.Lock()


class Frozen:
    """A JSON value that is never edited. `thaw` makes editable copies of it."""

    __slots__ = ("_base", "_parts", "value")

    def __init__(self, value: Json, base: "Frozen | None" = None) -> None:
        self.value = value
        self._base = base
        self._parts: bytes | dict[str, Any] | None = None

    def thaw(self) -> Json:
        """Returns a private, editable copy."""
        parts = self._parts or self._split()
        return marshal.loads(parts) if isinstance(parts, bytes) else LazyDict(parts)

    def patched(self, patch: Json) -> "Frozen":
        """Returns this value with a merge patch applied, reusing the work done on the unchanged parts."""
        return Frozen(merge_patch(self.value, plain(patch)), base=self)

    def _split(self) -> bytes | dict[str, Any]:
        """Prepares for copying: a small value is serialised whole, and a large object is frozen key by key."""
        if not isinstance(self.value, dict) or _is_small(self.value):
            self._parts = marshal.dumps(self.value)
        else:
            known = self._base and (self._base._parts or self._base._split())
            known = known if isinstance(known, dict) else {}
            self._parts = {key: _freeze(item, known.get(key)) for key, item in self.value.items()}
        return self._parts


def _freeze(value: Json, base: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    if not isinstance(base, Frozen):
        return Frozen(value)
    return base if base.value is value else Frozen(value, base)


def _is_small(value: Json) -> bool:
    count, waiting = 0, [value]
    while waiting:
        item = waiting.pop()
        count += len(item)
        if count > _SMALL:
            return False
        waiting += [each for each in (item.values() if isinstance(item, dict) else item) if type(each) in (dict, list)]
    return True


class LazyDict(dict[str, Any]):
    """A dict that copies each value when it is first read."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        value = dict.__getitem__(self, key)
        if type(value) is Frozen:
            with _thawing:  # two threads must end up editing the same copy
                value = dict.__getitem__(self, key)
                if type(value) is Frozen:
                    value = self[key] = value.thaw()
        return value

    def __iter__(self) -> Iterator[str]:
        return dict.__iter__(self)  # overriding this makes `dict(x)` and `{**x}` call `__getitem__`

    def _thawed(self) -> "LazyDict":
        with _thawing:
            dict.update(self, {key: value.thaw() for key, value in dict.items(self) if type(value) is Frozen})
        return self

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        dict.setdefault(self, key, default)
        return self[key]

    def pop(self, key: str, /, *default: Any) -> Any:
        self.get(key)
        return dict.pop(self, key, *default)

    def popitem(self) -> tuple[str, Any]:
        key, value = dict.popitem(self)
        return key, value.thaw() if type(value) is Frozen else value

    def values(self) -> Any:
        return dict.values(self._thawed())

    def items(self) -> Any:
        return dict.items(self._thawed())

    def copy(self) -> dict[str, Any]:
        return dict(self.items())

    def __eq__(self, other: object) -> bool:
        return dict.__eq__(self._thawed(), other._thawed() if isinstance(other, LazyDict) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return dict.__repr__(self._thawed())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def thaw_copy(value: Json) -> Json:
    """Returns a copy of `value` that is safe to edit."""
    return Frozen(value).thaw() if isinstance(value, dict | list) else value


def snapshot(current: Any, start: Json) -> Json:
    """Converts an edited copy of `start` to plain JSON. Unchanged parts are shared with `start`, so diffs skip them."""
    if type(current) is LazyDict:
        old = start if isinstance(start, dict) else {}
        return {
            key if type(key) is str else str(plain(key)): item.value
            if type(item) is Frozen
            else snapshot(item, old.get(key, MISSING))
            for key, item in list(dict.items(current))
        }
    if type(current) not in (dict, list) or type(current) is not type(start):
        return plain(current)
    if _identical(current, start):
        return start
    if type(current) is list:
        return [*map(snapshot, current, start), *plain(current[len(start) :])]
    return plain(current)


def _identical(left: Any, right: Json) -> bool:
    """Like `==`, but true differs from 1. Version 2 of marshal's format does not depend on reference counts."""
    try:
        return marshal.dumps(left, 2) == marshal.dumps(right, 2)
    except ValueError:
        return False
