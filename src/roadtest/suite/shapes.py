"""Looks up in the JSON Schema which types and keys are allowed at each place in a file."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from roadtest.core.registry import is_import_path
from roadtest.core.values import show
from roadtest.suite.schema import BY_IMPORT_PATH, Schema, definitions

_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "array": "a list",
    "object": "a mapping (`key: value`)",
}


class Shape:
    """The alternative schemas (`forms`) that a value may fit. If there are none, any value is allowed."""

    def __init__(self, schemas: Iterable[Schema]) -> None:
        forms = [form for schema in schemas for form in _forms(schema)]
        self.forms = forms if all("type" in form for form in forms) else []
        self.types = {form["type"] for form in self.forms}
        self.mappings = list({id(form): form for form in self.forms if form["type"] == "object"}.values())
        self._children: dict[str | None, Shape] = {}

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for form in self.forms for key in form.get("properties", ())))

    @cached_property
    def required(self) -> set[str]:
        return {key for form in self.forms for key in form.get("required", ())}

    @cached_property
    def closed(self) -> bool:
        """True if a mapping here may have no keys other than `keys`."""
        return bool(self.mappings) and all(form.get("additionalProperties") is False for form in self.mappings)

    def allows(self, key: str, value: Any) -> bool:
        """Whether a mapping here may have this key. One that only fits a pattern must have a value."""
        patterns = [pattern for form in self.mappings for pattern in form.get("patternProperties", ())]
        fits_pattern = value is not None and any(re.search(pattern, key) for pattern in patterns)
        return not self.closed or key in self.keys or fits_pattern

    @cached_property
    def choices(self) -> list[Any]:
        return [choice for form in self.forms for choice in _choices(form)]

    @cached_property
    def free_text(self) -> bool:
        """True if any text is allowed, and not only fixed words."""
        return any(form["type"] == "string" and not _choices(form) for form in self.forms)

    def child(self, key: str | int) -> "Shape":
        """Return the shape of the value under a key, or of a list's items."""
        slot = None if isinstance(key, int) else key if key in self.keys else ""
        if slot not in self._children:
            self._children[slot] = Shape(_inner(self.forms, slot))
        return self._children[slot]

    def narrowed(self, value: Any) -> "Shape":
        """Narrow several kinds of mapping, such as the kinds of agent, to the one whose required keys `value` has."""
        if len(self.mappings) < 2 or not isinstance(value, dict):
            return self
        if BY_IMPORT_PATH in self.mappings:
            if any(map(is_import_path, value)):
                return Shape([BY_IMPORT_PATH])
            return Shape(form for form in self.forms if form != BY_IMPORT_PATH).narrowed(value)
        complete = [form for form in self.mappings if value.keys() >= set(form.get("required", ()))]
        required_sets = [set(form["required"]) for form in complete if form.get("required")]
        if not complete or (
            len(required_sets) > 1 and not set.intersection(*required_sets)
        ):  # of no kind, or of several
            return self
        return Shape([max(complete, key=lambda form: len(value.keys() & form.get("properties", {}).keys()))])

    def at(self, value: Any, loc: Iterable[str | int]) -> "Shape":
        """Return the shape of the part of `value` at `loc`."""
        shape = self
        for part in loc:
            shape = shape.narrowed(value).child(part)
            value = value[part]
        return shape.narrowed(value)

    def describe(self) -> str:
        """Say what is allowed, as in "true, false, or a number"."""
        words = [word for form in self.forms for word in map(show, _choices(form))]
        words += [_WORDS[form["type"]] for form in self.forms if form["type"] in _WORDS and not _choices(form)]
        *others, last = dict.fromkeys(words or ["of another type"])
        return f"{', '.join(others)}{',' * (len(others) > 1)} or {last}" if others else last


@cache
def shape_of(name: str) -> Shape:
    """Return the shape of the spec class of that name."""
    return Shape([definitions()[name]])


def _forms(schema: Schema) -> Iterator[Schema]:
    """Flatten references and unions into schemas of one type each."""
    if "$ref" in schema:
        yield from _forms(definitions()[schema["$ref"].rpartition("/")[2]])
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _forms(option)
    elif isinstance(schema.get("type"), list):
        yield from ({**schema, "type": each} for each in schema["type"])
    else:
        yield schema


def _choices(form: Schema) -> list[Any]:
    every = [True, False] if form["type"] == "boolean" else []
    return [form["const"]] if "const" in form else list(form.get("enum", every))


def _inner(forms: list[Schema], key: str | None) -> Iterator[Schema]:
    """Yield the schemas of the value under `key`, or of a list's items if `key` is None."""
    for form in forms:
        if key is None:
            inner = form.get("items")
        else:
            inner = form.get("properties", {}).get(key, form.get("additionalProperties"))
        if isinstance(inner, dict):
            yield inner
        elif inner is True:
            yield {}
