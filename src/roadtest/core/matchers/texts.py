"""Reading an answer as JSON, where a matcher asks for an object or a list."""

import json
from typing import NoReturn

from roadtest.core.values import MISSING, Json


class Answer(str):
    """Text that is read as JSON where a matcher asks for an object or a list."""

    __slots__ = ()


def read_json(text: str) -> Json:
    """Parses text as strict JSON. Returns MISSING if it is not."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return MISSING


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def structured(value: Json) -> Json:
    """The JSON value in an `Answer`, if it holds one. Any other value is returned as it is."""
    if isinstance(value, Answer) and (data := read_json(value)) is not MISSING:
        return data
    return value
