"""Makes up arguments for a tool, from its schema and from the values that the world's state holds."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from roadtest.core.diff import Change, Key, apply
from roadtest.core.errors import Unevaluable
from roadtest.core.matchers.schemas import violation
from roadtest.core.tools import ToolInfo
from roadtest.core.values import Json, is_number, same

Schema = dict[str, Json]
Args = dict[str, Json]

_MAX_VALUES = 8
_MAX_DEPTH = 6
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_FORMATS = {
    "date": "2026-01-01",
    "date-time": "2026-01-01T09:00:00Z",
    "time": "09:00:00Z",
    "email": "someone@example.invalid",
    "uri": "https://example.invalid/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


class StateValues:
    """An index of the ids and other values in some states."""

    def __init__(self, states: Iterable[Json]) -> None:
        self._tables: dict[str, dict[str, Json]] = {}
        """For a key, the first object that has it."""
        self._named: dict[str, list[Json]] = {}
        """For a name such as `status` or `orders`, a few of its values or keys."""
        self._fields: dict[Json, str] = {}
        self._fitting: dict[tuple[str, str], list[Json]] = {}
        for state in states:
            self._walk(state, "")

    def _walk(self, value: Json, name: str) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                if key not in self._tables:
                    self._tables[key] = value
                    self._note(name, key)
                self._walk(item, f"{name.removesuffix('s')}_id" if key == "id" else key)
        elif isinstance(value, list):
            for item in value:
                self._walk(item, name)
        elif isinstance(value, str) or is_number(value):
            self._fields.setdefault(value, name)
            self._note(name, value)

    def _note(self, name: str, value: Json) -> None:
        kept = self._named.setdefault(name, [])
        if len(kept) < _MAX_VALUES and value not in kept:
            kept.append(value)

    def named_like(self, name: str) -> list[Json]:
        """Returns values for an argument of this name. `order_id` also finds the keys of `orders`."""
        stem = re.sub(r"_?(?:[iI]d|name|number)$", "", name)
        return [each for key in dict.fromkeys((f"{stem}s", name, stem)) for each in self._named.get(key, ())]

    def fitting(self, name: str, schema: Schema) -> list[Json]:
        """Returns the values for an argument of this name that fit its schema."""
        key = name, repr(schema)
        if key not in self._fitting:
            seen = self.named_like(name)
            seen += [int(each) for each in seen if isinstance(each, str) and each.isdecimal()]
            self._fitting[key] = [each for each in seen if fits(each, schema)]
        return self._fitting[key]

    def others(self, name: str, value: str | int) -> list[Json]:
        """Returns values that could replace this one: other ids of its table, or other values of its field."""
        keys = list(islice(self._tables.get(str(value), ()), _MAX_VALUES))
        found = [int(key) if isinstance(value, int) and key.isdecimal() else key for key in keys]
        found += [*self.named_like(name), *self._named.get(self._fields.get(value, ""), ())]
        return list(dict.fromkeys(each for each in found if type(each) is type(value) and each != value))


@dataclass(frozen=True, slots=True)
class Part:
    """An argument, or a value inside one."""

    path: tuple[Key, ...]
    value: Json
    schema: Schema

    @property
    def name(self) -> str:
        return next(key for key in reversed(self.path) if isinstance(key, str))

    @property
    def choices(self) -> list[Json]:
        """The other values that the schema lists."""
        listed = [True, False] if isinstance(self.value, bool) else self.schema.get("enum", ())
        return [each for each in listed if not same(each, self.value)]


def parts_of(args: Args, tool: ToolInfo) -> list[Part]:
    """Lists the arguments of a call, followed by the values nested in them."""
    root = tool.parameters or {}
    found = [Part((), args, root)]
    for part in found:
        if isinstance(part.value, dict):
            inner = [(key, item, part.schema.get("properties", {}).get(key)) for key, item in part.value.items()]
        elif isinstance(part.value, list):
            inner = [(index, item, part.schema.get("items")) for index, item in enumerate(part.value)]
        else:
            continue
        found += [Part((*part.path, key), item, _resolved(schema, root, item)) for key, item, schema in inner]
    return found[1:]


def with_value(args: Args, path: tuple[Key, ...], value: Json) -> Args:
    return dict(apply(args, [Change("replace", path, after=value)]))


def without(args: Args, path: tuple[Key, ...]) -> Args:
    return dict(apply(args, [Change("remove", path)]))


def fits(value: Json, schema: Schema | None) -> bool:
    try:
        return violation(schema or {}, value) is None
    except Unevaluable:
        return True


def guesses(tool: ToolInfo, known: StateValues, given: Mapping[str, Json] | None = None) -> Iterator[Args]:
    """Yields a few guesses at a tool's required arguments. Those in `given` keep their values."""
    root, seen = tool.parameters or {}, []
    for turn in range(_MAX_VALUES):
        args = _Guesser(root, known, turn).value({"type": "object", **root}, "", 0)
        args |= {name: value for name, value in (given or {}).items() if name in args}
        if args not in seen:
            seen.append(args)
            yield args


def guess_argument(tool: ToolInfo, name: str, known: StateValues) -> Json:
    root = tool.parameters or {}
    return _Guesser(root, known, 0).value(root.get("properties", {}).get(name), name, 1)


@dataclass(frozen=True, slots=True)
class _Guesser:
    root: Schema
    known: StateValues
    turn: int

    def value(self, part: Json, name: str, depth: int) -> Json:
        schema = _resolved(part, self.root, None)
        kind = next((each for each in _types(schema) if each != "null"), "string")
        if listed := [schema["const"]] if "const" in schema else schema.get("enum") or schema.get("examples"):
            return listed[self.turn % len(listed)]
        if depth > _MAX_DEPTH:
            return None
        if kind == "object":
            inner = schema.get("properties", {})
            return {key: self.value(inner.get(key), key, depth + 1) for key in schema.get("required", ())}
        if kind == "array":
            return [self.value(schema.get("items"), name, depth + 1)] * max(schema.get("minItems", 1), 1)
        fitting = self.known.fitting(name, {"type": kind, **schema})
        return fitting[self.turn % len(fitting)] if fitting else _plain_value(kind, schema)


def _plain_value(kind: str, schema: Schema) -> Json:
    if kind == "boolean":
        return True
    if kind == "string":
        text = "probe".ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
        return _FORMATS.get(schema.get("format", ""), text)
    low = max(schema.get("minimum", 1), schema.get("exclusiveMinimum", 0) + 1)
    return min(low, schema.get("maximum", low))


def _types(schema: Schema) -> list[str]:
    kind = schema.get("type", "object" if "properties" in schema else [])
    return kind if isinstance(kind, list) else [kind]


def _resolved(part: Json, root: Schema, value: Json, depth: int = 0) -> Schema:
    """Follows `$ref`, and takes the alternative that suits the value, or else the first that is not null."""
    if not isinstance(part, dict) or depth > _MAX_DEPTH:
        return {}
    if str(part.get("$ref")).startswith("#"):
        target: Json = root
        for key in part["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _resolved(target, root, value, depth + 1)
    options = [_resolved(each, root, value, depth + 1) for each in part.get("anyOf") or part.get("oneOf") or ()]
    ranked = sorted(options, key=lambda each: (_TYPES.get(type(value)) not in _types(each), "null" in _types(each)))
    return ranked[0] if ranked else part
