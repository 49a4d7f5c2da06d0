"""Finding a misspelt key in a `state` check. With one, a check that wants a value to be missing always holds."""

from collections.abc import Iterator

from roadtest.core.matchers.syntax import OPERATORS
from roadtest.core.matchers.truth import Unknown
from roadtest.core.names import keys_in, nearest
from roadtest.core.paths import Path
from roadtest.core.text import Text
from roadtest.core.values import MISSING, Json
from roadtest.suite.spec.base import Matcher


def misspelling(path: Path, matcher: Matcher, before: Json, after: Json) -> Unknown | None:
    """Names a key of the check that neither state has, if the end state has one that is spelt much like it.

    A key that the path has in quotes is meant as it is written.
    """
    names, part, is_root = _where_to_look(path, matcher, after)
    names = {name for name in names if f'"{name}"' not in path.text}
    keys = keys_in(part)
    while names and (key := next(keys, None)) is not None:
        names.discard(key)
    for name in sorted(names):
        if (near := nearest(name, set(_field_names(part, is_root=is_root)))) and name not in keys_in(before):
            en = f"the state has no key {name!r}, but has {near!r}; correct it, or quote it in the path if it is right"
            return Unknown(
                Text(en, f"状态中没有键 {name!r}，但有相近的 {near!r}；请改正，若无误请在路径中给它加上引号")
            )
    return None


def _where_to_look(path: Path, matcher: Matcher, state: Json) -> tuple[set[str], Json, bool]:
    """The keys that the check names, the part of the state that should have them, and whether that is its top level."""
    in_matcher = set(keys_in(matcher)) - OPERATORS
    if path.keys is None:
        fields = path.field_names()
        tables = state.items() if isinstance(state, dict) else ()
        return fields | in_matcher, {key: value if key in fields else None for key, value in tables}, True
    if (value := path.get(state)) is not MISSING:
        return in_matcher, value, False
    depth = len(path.keys) - 1
    while (parent := Path("", path.keys[:depth]).get(state)) is MISSING:
        depth -= 1
    entries = parent.items() if isinstance(parent, dict) else ()
    return {str(path.keys[depth])}, {key: {} if isinstance(each, dict) else None for key, each in entries}, not depth


def _field_names(value: Json, *, is_root: bool = False) -> Iterator[str]:
    """Yields the keys in a value, except those of a table of objects. They are ids, which may well be alike."""
    if isinstance(value, dict) and (is_root or not all(isinstance(each, dict) for each in value.values())):
        yield from value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _field_names(inner)
