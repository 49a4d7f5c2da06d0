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
from roadtest.core.values import is_number, show
from roadtest.spec.base import Spec
from roadtest.suite.places import Loc, Place
from roadtest.suite.schema import CHECK_LISTS
from roadtest.suite.shapes import Shape, shape_of
from roadtest.suite.short_forms import HARMLESS_CHECK, SHORT_KEYS, Form

S = TypeVar("S", bound=Spec)

_STAND_INS = {"id": "?", "user_utterances": ["?"]}


@dataclass(frozen=True, slots=True)
class Built(Generic[S]):
    spec: S
    form: Form
    broken: frozenset[str] = frozenset()
    """The keys that had mistakes. `spec` lacks them or holds stand-ins, and serves only to find further mistakes."""

    @property
    def place(self) -> Place:
        return self.form.place


def build(model: type[S], value: dict[str, Any], place: Place, expand: Callable[[Any, Place], Form]) -> Built[S]:
    form = expand(value, place)
    try:
        return Built(model.model_validate(form.data), form)
    except ValidationError:
        pass  # most files stop above, and so never pay for making the schema
    shape, conformer = shape_of(model.__name__), Conformer()
    form = expand(conformer.conform(value, shape, place), place)
    stray = {place.at(*loc).node: keys for loc, keys in conformer.stray.items()}
    stray[form.place.root] = stray.get(place.root, set())
    unknown = {str(loc[0]) for loc in conformer.stray if loc} | conformer.stray.get((), set())
    try:
        return Built(model.model_validate(form.data), form, frozenset(unknown))
    except ValidationError as failure:
        errors = by_place(failure.errors(include_url=False), form.data, shape)
    for loc, error in errors:
        at, wanted = form.place.at(*loc), shape.at(form.data, loc)
        if at.node not in stray or not _follows_from_stray_key(error, stray[at.node], wanted):
            at.error(explain(error, wanted, at))
    locs = [loc or (error["loc"][-1:] if error["type"] == "missing" else ()) for loc, error in errors]
    kept = _salvage(model, form.data, locs)
    lost = {str(loc[0]) for loc in locs if loc} | (form.data.keys() - kept.keys())
    return Built(model.model_validate(kept), form, frozenset(unknown | lost))


def _follows_from_stray_key(error: ErrorDetails, meant: set[str], shape: Shape) -> bool:
    """A misspelt key is one mistake, although its mapping then also lacks the right one."""
    if error["type"] == "missing" and len(shape.mappings) == 1:
        return error["loc"][-1] in {SHORT_KEYS.get(key, key) for key in meant}
    return bool(error["loc"])


def _salvage(model: type[S], data: dict[str, Any], locs: list[Loc]) -> dict[str, Any]:
    """What is left without the mistakes, so that tool names and paths can be checked in the same load."""
    kept: dict[str, Any] = {key: value for key, value in _STAND_INS.items() if key in model.model_fields}
    bad = {key: [loc[1:] for loc in locs if loc[:1] == (key,)] for key in data}
    sound = kept | {key: value for key, value in data.items() if not bad[key]}
    with suppress(ValidationError):  # otherwise two keys clash, and all are tried one by one
        model.model_validate(sound)
        kept = sound
    for key, value in data.items():
        for remains in () if kept.get(key) is value else _remains(key, value, bad[key]):
            with suppress(ValidationError):
                model.model_validate(kept | {key: remains})
                kept[key] = remains
                break
    return kept


def _remains(key: str, value: Any, bad: list[Loc]) -> Iterator[Any]:
    """Less and less of a value. Lists keep their length, or later mistakes would get the wrong lines."""
    if () in bad:
        return
    if key in CHECK_LISTS and isinstance(value, list):
        yield [HARMLESS_CHECK if any(loc[0] == index for loc in bad) else item for index, item in enumerate(value)]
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


_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "on", "是", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "否", "0"), False),
}
_NUMBER = re.compile(r"[-+]?(?:\d{1,99}(?:[.]\d*|,\d\d?)?|[.]\d+)(?:e[-+]?\d\d?)?(%?)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

_Ancestors = tuple[tuple[str, Shape], ...]
"""The mappings around a value, outermost first, each with the words that name it."""


@dataclass(slots=True)
class Conformer:
    stray: dict[Loc, set[str]] = field(default_factory=dict)
    """The mappings that lost an unknown key, with the keys that were probably meant."""

    def conform(self, value: Any, shape: Shape, place: Place, around: _Ancestors = ()) -> Any:
        if not shape.forms:
            return value
        if isinstance(value, dict):
            return self._mapping(value, shape.fitted(value), place, around) if "object" in shape.types else value
        if isinstance(value, list):
            if "array" not in shape.types:
                return value
            return [self.conform(item, shape.child(0), place.at(index), around) for index, item in enumerate(value)]
        return _scalar(value, shape, place)

    def _mapping(self, value: dict[str, Any], shape: Shape, place: Place, around: _Ancestors) -> dict[str, Any]:
        inside = (*around, (place.key or "", shape))
        kept = {}
        for key, item in value.items():
            if shape.closed and key not in shape.keys:
                place.at(key).error(f"unknown key {key!r}{_advice(key, item, inside)}")
                self.stray.setdefault(place.loc, set()).update(_nearest(key, shape))
            elif item is not None or not _may_be_blank(key, shape):
                kept[key] = self.conform(item, shape.child(key), place.at(key), inside)
        return kept


def _may_be_blank(key: str, shape: Shape) -> bool:
    """`tags:` with nothing after it is as if it were left out."""
    return key in shape.keys and key not in shape.required and bool(shape.child(key).forms)


def _scalar(value: Any, shape: Shape, place: Place) -> Any:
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
    if "boolean" in shape.types and word in _TRUTH:
        return _TRUTH[word]
    if takes_number and not _MAYBE_THOUSANDS.fullmatch(word) and (number := _NUMBER.fullmatch(word.replace("_", ""))):
        read = float(number[0].rstrip("%").replace(",", ".") + ("e-2" if number[1] and "e" not in word else ""))
        return int(read) if read == int(read) else read
    return value


def _nearest(key: str, shape: Shape) -> list[str]:
    return get_close_matches(key.lower(), shape.keys, n=1, cutoff=0.6)


def _advice(key: str, value: Any, inside: _Ancestors) -> str:
    here, shape = inside[-1]
    if value is None and not key.isidentifier():
        return "; inside { } or [ ], put text that holds a comma in quotes, and a space after each colon"
    if near := get_close_matches(key.lower(), shape.keys, n=1, cutoff=0.8):
        return f"; did you mean {near[0]!r}?"
    for _, outer in reversed(inside[:-1]):
        if key in outer.keys:
            return f" in `{here}`; it belongs further out, beside `{_beside(outer, inside)}`: indent it less"
    if homes := _homes(key, shape):
        return f"; it belongs under {' or '.join(f'`{home}`' for home in homes[:3])}: indent it there"
    advice = suggest(key.lower(), (each for each in shape.keys if not each.startswith("$")))
    return f"{advice} (keys of your own go under `metadata`)" if "metadata" in shape.keys else advice


def _beside(outer: Shape, inside: _Ancestors) -> str:
    """The key of `outer` that the stray key was indented under."""
    index = next(index for index, (_, shape) in reversed(list(enumerate(inside[:-1]))) if shape is outer)
    return next((name for name, _ in inside[index + 1 :] if name in outer.keys), outer.keys[0])


def _homes(key: str, shape: Shape) -> list[str]:
    """The keys of `shape` whose value, or whose items, have this key."""
    return [
        name
        for name in shape.keys
        if any(
            key in inner.keys for inner in (shape.child(name), shape.child(name).child(0), shape.child(name).child(""))
        )
    ]


_BOUNDS = {
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:g}",
}


def by_place(errors: list[ErrorDetails], data: Any, shape: Shape) -> list[tuple[Loc, ErrorDetails]]:
    """A union fails once for each of its members. Only the member that came closest is worth reporting."""
    placed = [(_locate(error, data), error) for error in errors]
    placed = [(loc, error) for loc, error in placed if not _is_of_another_kind(error, loc, data, shape)] or placed
    telling = {loc for loc, error in placed if not _is_wrong_type(error)}
    telling |= {loc[:length] for loc, _ in placed for length in range(len(loc))}
    return [(loc, error) for loc, error in placed if not (_is_wrong_type(error) and loc in telling)]


def _is_of_another_kind(error: ErrorDetails, loc: Loc, data: Any, shape: Shape) -> bool:
    """Such as a `python` agent's lack of a `model`."""
    if error["type"] == "extra_forbidden":
        return bool(loc) and loc[-1] in shape.at(data, loc[:-1]).keys
    if error["type"] == "missing":
        fitted = shape.at(data, loc)
        return bool(fitted.keys) and error["loc"][-1] not in fitted.keys
    return False


def _is_wrong_type(error: ErrorDetails) -> bool:
    return error["type"].endswith("_type") or error["type"] == "literal_error"


def _locate(error: ErrorDetails, data: Any) -> Loc:
    """Pydantic's location also names union members, and parts of values that a validator made. This drops those."""
    reached: dict[Loc, Any] = {(): data}
    for part in error["loc"][:-1] if error["type"] == "missing" else error["loc"]:
        for loc, value in list(reached.items()):
            if part in value if isinstance(value, dict) else isinstance(value, list) and part in range(len(value)):
                reached[(*loc, part)] = value[part]
    return max(reached, key=lambda loc: (reached[loc] is error["input"], len(loc)))


def explain(error: ErrorDetails, shape: Shape, place: Place) -> str:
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
