"""Read single values in the forms that logs use: JSON inside text, wrapped arguments, token counts and times."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Final

import msgspec

from roadtest.core.errors import message_of
from roadtest.core.text import Text, with_detail
from roadtest.core.usage import MAX_AMOUNT
from roadtest.core.values import MAX_DEPTH, Json, is_number, plain, show

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_REPR_LENGTH: Final = 1_000_000
_ALWAYS_SHALLOW: Final = 2 * MAX_DEPTH
"""JSON up to this length cannot be nested too deeply, so its depth is not checked."""
_WRAPPER_KEYS: Final = frozenset({"inputs", "sanitize_inputs_outputs"})
_decode: Final = msgspec.json.Decoder().decode


def first(record: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of `keys` that is present and not null."""
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return None


def mapping(value: Json) -> dict[str, Any]:
    """Return the value as an object, parsing it if it is JSON text. Anything else gives an empty object."""
    value = data(value)
    return value if isinstance(value, dict) else {}


def in_step(number: int, error: ValueError) -> Text:
    """Says which step could not be read, and why."""
    return with_detail(Text(f"step {number}", f"第 {number} 步"), message_of(error))


def objects(value: Json, what: str) -> list[dict[str, Any]]:
    """Return a list of objects; null is an empty list. Raises ValueError otherwise, since a call could be lost."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(
            Text(
                f"{what} should be a list of objects, not {show(value, 60)}",
                f"{what} 应是对象列表，而不是 {show(value, 60)}",
            )
        )
    return value


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(Text(f"nested deeper than {MAX_DEPTH} levels", f"嵌套超过 {MAX_DEPTH} 层"))


def parse(text: bytes | str) -> Json:
    """Parse one JSON value. NaN and infinities, which Python's loggers write, become text. Raises ValueError."""
    try:
        try:
            value = _decode(text)
        except (msgspec.DecodeError, UnicodeError):
            value = json.loads(text, parse_constant=str, parse_float=finite, strict=False)
    except RecursionError:
        raise TooDeep from None
    if len(text) > _ALWAYS_SHALLOW:
        check_depth(value)
    return value


def finite(text: str) -> float | str:
    """Parse a float, or return the text if the number is infinite."""
    return number if math.isfinite(number := float(text)) else text


def check_depth(value: Json, most: int = MAX_DEPTH) -> None:
    """Raise TooDeep if the value is nested too deeply."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(most):
        if not level:
            return
        level = [
            item
            for each in level
            for item in (each.values() if type(each) is dict else each)
            if type(item) is dict or type(item) is list
        ]
    if level:
        raise TooDeep


def data(value: Json) -> Json:
    """Return the object or list that a text holds as JSON or as a Python repr. Other values are unchanged."""
    if not isinstance(value, str) or not (text := value.strip()) or text[0] not in "{[" or text[-1] not in "}]":
        return value
    try:
        try:
            return parse(text)
        except json.JSONDecodeError:
            return _literal(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def _literal(text: str) -> Json:
    if len(text) > _MAX_REPR_LENGTH:
        raise ValueError("too long for a repr")
    with warnings.catch_warnings(action="ignore"):  # Python warns of invalid escapes in the text
        value = ast.literal_eval(text)
    if not isinstance(value, dict | list):
        raise ValueError("not data")
    return plain(value)


def arguments(value: Json) -> dict[str, Any] | None:
    """Return a call's arguments by name, or None if they were not captured or are known only by position."""
    value = data(value)
    if isinstance(value, str) and value.startswith('"{'):  # encoded twice
        try:
            value = data(json.loads(value))
        except ValueError:
            return None
    if not isinstance(value, dict):
        return None
    if "kwargs" not in value:
        return value
    inner, named = value.get("args"), value.get("kwargs")
    if value.keys() - _WRAPPER_KEYS == {"args", "kwargs"} and isinstance(inner, list) and isinstance(named, dict):
        if not inner:
            return named
        return inner[0] if len(inner) == 1 and isinstance(inner[0], dict) and not named else None
    return value


def words(value: Json) -> str:
    """Return a message's content as text."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def name(value: Json) -> str | None:
    """Return an id or a name as text. Logs also write them as numbers."""
    if is_number(value):
        return str(value)
    return value if isinstance(value, str) and value else None


def flag(value: Json) -> bool | None:
    """Read a boolean, also from text or from 1 or 0."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return bool(value) if value in (0, 1) else None


def labels(value: Json) -> list[str]:
    """Read tags from a list, or from one text that is split at commas."""
    value = data(value)
    items = re.split("[,，、]", value) if isinstance(value, str) else value if isinstance(value, list) else []
    return list(dict.fromkeys(tag for item in items if (tag := (name(item) or "").strip())))


def amount(value: Json, limit: float = MAX_AMOUNT) -> float | None:
    """Read a number from 0 to `limit`, also from text. Anything else, an absurd value included, is unknown."""
    if not isinstance(value, str) and not is_number(value):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number <= limit else None


def count(value: Json, limit: float = MAX_AMOUNT) -> int | None:
    """Read a whole number as `amount` does."""
    number = amount(value, limit)
    return None if number is None else int(number)


def total_count(values: Iterable[Json]) -> int | None:
    """Add up the counts that are not null. The total is unknown if one of them cannot be read."""
    counts = [count(value) for value in values if value is not None]
    return None if None in counts else sum(filter(None, counts))


def moment(value: Json) -> datetime | None:
    """Read a time in ISO 8601 (UTC by default), or in seconds, ms, µs or ns since 1970."""
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            parsed = datetime.fromisoformat(value)
            return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        if not isinstance(value, str) and not is_number(value):
            return None
        number = float(value)
        scale = next((unit for unit in (1e9, 1e6, 1e3) if number > unit * 1e8), 1)
        return _EPOCH + timedelta(seconds=number / scale)
    except (ValueError, OverflowError):
        return None


def seconds(value: Json) -> float | None:
    """Read a time as seconds since 1970."""
    when = moment(value)
    return None if when is None else (when - _EPOCH).total_seconds()


def nanos(value: Json) -> int | None:
    """Read a time as nanoseconds since 1970."""
    when = moment(value)
    return None if when is None else (when - _EPOCH) // timedelta(microseconds=1) * 1000


def iso(since_1970: float) -> str | None:
    """Format seconds since 1970 in ISO 8601."""
    try:
        return (_EPOCH + timedelta(seconds=since_1970)).isoformat()
    except OverflowError:
        return None
