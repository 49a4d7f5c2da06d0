"""Validates a file's values as a spec, and reports every mistake in the user's terms, with its line."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from roadtest.core.errors import suggest
from roadtest.core.trial import CHECK_SECTIONS
from roadtest.core.values import is_number, show
from roadtest.suite.places import Loc, Place
from roadtest.suite.shapes import Shape, shape_of
from roadtest.suite.short_forms import PLACEHOLDER_CHECK, SHORT_KEYS, FullForm
from roadtest.suite.spec.base import Spec

S = TypeVar("S", bound=Spec)

_PLACEHOLDERS = {"id": "?", "user_utterances": ["?"]}
_BOUNDS = {
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:g}",
}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on", "是", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "否", "0"), False),
}
_NUMBER = re.compile(r"[-+]?(?:\d{1,99}(?:[.]\d*|,\d\d?)?|[.]\d+)(?:e[-+]?\d\d?)?(%?)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

_Ancestors = tuple[tuple[str, Shape], ...]
"""The mappings around a value, outermost first, each with the words that name it."""


@dataclass(frozen=True, slots=True)
class Validated(Generic[S]):
    """A spec, with the places of its values."""

    spec: S
    form: FullForm
    broken: frozenset[str] = frozenset()
    """The keys that had mistakes. If there are any, `spec` is incomplete and serves only to find more mistakes."""

    @property
    def place(self) -> Place:
        return self.form.place


def validate_spec(
    model: type[S], value: dict[str, Any], place: Place, expand: Callable[[Any, Place], FullForm]
) -> Validated[S]:
    """Expand the short forms in `value` and validate it as `model`. Mistakes are reported through `place`.

    If the value is not valid as it is, its scalars are converted to the types that their keys take, and it is tried
    again. Whatever is still wrong is reported and left out, so that the rest can be reviewed in the same load.
    """
    form = expand(value, place)
    try:
        return Validated(model.model_validate(form.data), form)
    except ValidationError:
        pass  # the steps below need the JSON Schema, which is slow to make
    shape, converter = shape_of(model.__name__), _Converter()
    form = expand(converter.convert(value, shape, place), place)
    unknown_keys = {place.at(*loc).node: keys for loc, keys in converter.unknown_keys.items()}
    unknown_keys[form.place.root] = unknown_keys.get(place.root, set())
    dropped = {str(loc[0]) for loc in converter.unknown_keys if loc} | converter.unknown_keys.get((), set())
    try:
        return Validated(model.model_validate(form.data), form, frozenset(dropped))
    except ValidationError as failure:
        errors = _locate_errors(failure.errors(include_url=False), form.data, shape)
    for loc, error in errors:
        at, wanted = form.place.at(*loc), shape.at(form.data, loc)
        if at.node not in unknown_keys or not _follows_from_unknown_key(error, unknown_keys[at.node], wanted):
            at.error(_explain(error, wanted, at))
    locs = [loc or (error["loc"][-1:] if error["type"] == "missing" else ()) for loc, error in errors]
    kept = _valid_part(model, form.data, locs)
    lost = {str(loc[0]) for loc in locs if loc} | (form.data.keys() - kept.keys())
    return Validated(model.model_validate(kept), form, frozenset(dropped | lost))


def _follows_from_unknown_key(error: ErrorDetails, meant: set[str], shape: Shape) -> bool:
    """Tell whether an error only follows from a misspelt key, which has been reported already."""
    if error["type"] == "missing" and len(shape.mappings) == 1:
        return error["loc"][-1] in {SHORT_KEYS.get(key, key) for key in meant}
    return bool(error["loc"])


def _valid_part(model: type[S], data: dict[str, Any], locs: list[Loc]) -> dict[str, Any]:
    """Return as much of `data` as is valid without the mistakes at `locs`."""
    kept: dict[str, Any] = {key: value for key, value in _PLACEHOLDERS.items() if key in model.model_fields}
    bad = {key: [loc[1:] for loc in locs if loc[:1] == (key,)] for key in data}
    valid = kept | {key: value for key, value in data.items() if not bad[key]}
    with suppress(ValidationError):  # otherwise two keys clash, and all are tried one by one
        model.model_validate(valid)
        kept = valid
    for key, value in data.items():
        for reduced in () if kept.get(key) is value else _reductions(key, value, bad[key]):
            with suppress(ValidationError):
                model.model_validate(kept | {key: reduced})
                kept[key] = reduced
                break
    return kept


def _reductions(key: str, value: Any, bad: list[Loc]) -> Iterator[Any]:
    """Yield versions of a value with more and more left out. Lists keep their length, so that lines stay right."""
    if () in bad:
        return
    if key in CHECK_SECTIONS and isinstance(value, list):
        yield [PLACEHOLDER_CHECK if any(loc[0] == index for loc in bad) else item for index, item in enumerate(value)]
    else:
        yield _without(value, bad)
        yield _without(value, [loc[:1] for loc in bad])


def _without(value: Any, bad: list[Loc]) -> Any:
    def inside(part: str | int) -> list[Loc]:
        return [loc[1:] for loc in bad if loc[:1] == (part,)]

    if bad and isinstance(value, dict):
        return {key: _without(item, inside(key)) for key, item in value.items() if (key,) not in bad}
    if bad and isinstance(value, list):
        return [_without(item, inside(index)) for index, item in enumerate(value)]
    return value


@dataclass(slots=True)
class _Converter:
    """Converts values to the types that their keys take (`id: 1.10` to text), and reports and drops unknown keys."""

    unknown_keys: dict[Loc, set[str]] = field(default_factory=dict)
    """For each mapping that had an unknown key, the keys that were probably meant."""

    def convert(self, value: Any, shape: Shape, place: Place, around: _Ancestors = ()) -> Any:
        if not shape.forms:
            return value
        if isinstance(value, dict):
            return self._mapping(value, shape.narrowed(value), place, around) if "object" in shape.types else value
        if isinstance(value, list):
            if "array" not in shape.types:
                return value
            return [self.convert(item, shape.child(0), place.at(index), around) for index, item in enumerate(value)]
        return _convert_scalar(value, shape, place)

    def _mapping(self, value: dict[str, Any], shape: Shape, place: Place, around: _Ancestors) -> dict[str, Any]:
        inside = (*around, (place.key or "", shape))
        kept = {}
        for key, item in value.items():
            if not shape.allows(key, item):
                place.at(key).error(f"unknown key {key!r}{_advice(key, item, inside)}")
                self.unknown_keys.setdefault(place.loc, set()).update(_nearest(key, shape))
            elif item is not None or not _may_be_blank(key, shape):
                kept[key] = self.convert(item, shape.child(key), place.at(key), inside)
        return kept


def _may_be_blank(key: str, shape: Shape) -> bool:
    """Tell whether a key with no value, such as `tags:`, counts as left out."""
    return key in shape.keys and key not in shape.required and bool(shape.child(key).forms)


def _convert_scalar(value: Any, shape: Shape, place: Place) -> Any:
    """Convert a number to text, or text to a choice, boolean or number, if `shape` takes only that."""
    takes_number = bool(shape.types & {"number", "integer"})
    if is_number(value):
        if "integer" in shape.types and value == int(value):
            return int(value)
        if not takes_number and shape.free_text and "object" not in shape.types:
            return place.node.text or str(value)
    if not isinstance(value, str) or shape.free_text or value in shape.choices:
        return value
    word = unicodedata.normalize("NFKC", value).strip().lower()
    if word in shape.choices:
        return word
    if "boolean" in shape.types and word in _BOOLEANS:
        return _BOOLEANS[word]
    if takes_number and not _MAYBE_THOUSANDS.fullmatch(word) and (number := _NUMBER.fullmatch(word.replace("_", ""))):
        read = float(number[0].rstrip("%").replace(",", ".") + ("e-2" if number[1] and "e" not in word else ""))
        return int(read) if read == int(read) else read
    return value


def _nearest(key: str, shape: Shape) -> list[str]:
    return get_close_matches(key.lower(), shape.keys, n=1, cutoff=0.6)


def _advice(key: str, value: Any, inside: _Ancestors) -> str:
    """Suggest a fix for an unknown key: another spelling, other indentation, or quotes."""
    here, shape = inside[-1]
    if value is None and not key.isidentifier():
        return "; inside { } or [ ], put text that holds a comma in quotes, and a space after each colon"
    if near := get_close_matches(key.lower(), shape.keys, n=1, cutoff=0.8):
        return f"; did you mean {near[0]!r}?"
    for _, outer in reversed(inside[:-1]):
        if key in outer.keys:
            return f" in `{here}`; it belongs further out, beside `{_beside(outer, inside)}`: indent it less"
    if parents := _possible_parents(key, shape):
        return f"; it belongs under {' or '.join(f'`{home}`' for home in parents[:3])}: indent it there"
    advice = suggest(key.lower(), (each for each in shape.keys if not each.startswith("$")))
    return f"{advice} (keys of your own go under `metadata`)" if "metadata" in shape.keys else advice


def _beside(outer: Shape, inside: _Ancestors) -> str:
    """Find the key of `outer` under which the unknown key was indented."""
    index = next(index for index, (_, shape) in reversed(list(enumerate(inside[:-1]))) if shape is outer)
    return next((name for name, _ in inside[index + 1 :] if name in outer.keys), outer.keys[0])


def _possible_parents(key: str, shape: Shape) -> list[str]:
    """List the keys of `shape` under which `key` would be valid."""
    return [
        name
        for name in shape.keys
        if any(
            key in inner.keys for inner in (shape.child(name), shape.child(name).child(0), shape.child(name).child(""))
        )
    ]


def _locate_errors(errors: list[ErrorDetails], data: Any, shape: Shape) -> list[tuple[Loc, ErrorDetails]]:
    """Locate pydantic's errors. A union fails once for each member, so keep only the errors of the closest one."""
    placed = [(_locate(error, data), error) for error in errors]
    placed = [(loc, error) for loc, error in placed if not _is_of_another_kind(error, loc, data, shape)] or placed
    better_explained = {loc for loc, error in placed if not _is_wrong_type(error)}
    better_explained |= {loc[:length] for loc, _ in placed for length in range(len(loc))}
    return [(loc, error) for loc, error in placed if not (_is_wrong_type(error) and loc in better_explained)]


def _is_of_another_kind(error: ErrorDetails, loc: Loc, data: Any, shape: Shape) -> bool:
    """Tell whether an error is about another member of a union, such as a missing `model` in a `python` agent."""
    if error["type"] == "extra_forbidden":
        return bool(loc) and loc[-1] in shape.at(data, loc[:-1]).keys
    if error["type"] == "missing":
        narrowed = shape.at(data, loc)
        return bool(narrowed.keys) and error["loc"][-1] not in narrowed.keys
    return False


def _is_wrong_type(error: ErrorDetails) -> bool:
    return error["type"].endswith("_type") or error["type"] == "literal_error"


def _locate(error: ErrorDetails, data: Any) -> Loc:
    """Find an error's path in `data`. Pydantic's own path also has union members and keys that validators added."""
    reached: dict[Loc, Any] = {(): data}
    for part in error["loc"][:-1] if error["type"] == "missing" else error["loc"]:
        for loc, value in list(reached.items()):
            if part in value if isinstance(value, dict) else isinstance(value, list) and part in range(len(value)):
                reached[(*loc, part)] = value[part]
    return max(reached, key=lambda loc: (reached[loc] is error["input"], len(loc)))


def _explain(error: ErrorDetails, shape: Shape, place: Place) -> str:
    """Reword a pydantic error for the person who wrote the file."""
    kind, value = error["type"], error["input"]
    subject = _subject(place)
    if kind.startswith("union_tag") and not isinstance(value, dict):
        return _wrong_type(subject, value, shape)
    if kind.startswith("union_tag") or (kind == "missing" and len(shape.mappings) > 1):
        return f"{subject} needs one of {', '.join(f'`{key}`' for key in shape.keys if key in shape.required)}"
    if kind == "missing":
        key = str(error["loc"][-1])
        short = "".join(f" (or `{each}`)" for each, full in SHORT_KEYS.items() if full == key and each in shape.keys)
        return f"{subject} needs `{key}`{short}"
    if _is_wrong_type(error):
        return _wrong_type(subject, value, shape)
    if kind in _BOUNDS:
        return f"{subject} must be {_BOUNDS[kind].format(**error['ctx'])}, not {show(value)}"
    if kind in ("too_short", "string_too_short") and error["ctx"]["min_length"] == 1:
        return f"{subject} must not be empty"
    if kind == "string_unicode":
        return f"{subject} holds half of a character (a lone surrogate)"
    if kind == "recursion_loop":
        return f"{subject} is nested too deeply"
    message = error["msg"].removeprefix("Value error, ")
    return f"`{place.key}`: {message}" if place.key else message


def _subject(place: Place) -> str:
    if place.key is None:
        return "this entry" if place.loc else "the task"
    return f"an item of `{place.key}`" if isinstance(place.loc[-1], int) else f"`{place.key}`"


def _wrong_type(subject: str, value: Any, shape: Shape) -> str:
    wanted = shape.describe()
    if value is None:
        return f"{subject} is empty, but must be {wanted}"
    message = f"{subject} must be {wanted}, not {show(value, 60)}"
    if isinstance(value, str) and (words := [choice for choice in shape.choices if isinstance(choice, str)]):
        advice = suggest(value, words)
        return message + (advice if advice.endswith("?") else "")
    if shape.free_text and isinstance(value, dict) and len(value) == 1:
        return f"{message}; put text that holds ': ' in quotes"
    if shape.free_text and isinstance(value, bool) and "object" not in shape.types:
        return f"{message}; put it in quotes if it is text"
    if isinstance(value, str) and shape.types & {"integer", "number"} and re.fullmatch(r"\d+([.,\s]\d{3})+", value):
        return f"{message}; write it without thousands separators, or with other than three decimals"
    if isinstance(value, dict) and "array" in shape.types:
        return f"{message}; start each item with '- '"
    return message
