"""Reading text: as JSON, for the numbers that it states, and loosely."""

import json
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NoReturn

from roadtest.core.values import MISSING, Json


class Answer(str):
    """Text that is read as JSON where a matcher asks for an object or a list."""

    __slots__ = ()


def read_json(text: str) -> Json:
    """MISSING if the text is not strict JSON."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return MISSING


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def structured(value: Json) -> Json:
    """What an `Answer` holds as JSON, if it does. Any other value is left as it is."""
    if type(value) is Answer and (data := read_json(value)) is not MISSING:
        return data
    return value


def like_form(text: str) -> str:
    """The text without case, width, spaces and punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(char for char in folded if unicodedata.category(char)[0] not in "PZC" and char not in "~`")


# Between ASCII digits a full-width comma parts two clauses, so it is left as it is.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"} | {0x2212: 0x2D, 0xFFE5: 0xA5}
_TOKEN = r"""(?ax)
    (?:USD|EUR|GBP|RMB|CNY|JPY|HKD)(?=\d)
  | [A-Za-z]\w* (?:-\d\w* | (?<=\d)\.\d+)*                   # a word or an identifier, whose digits are no number
  | (?P<minus> (?<![\w%-]) - [$¥€£]? )?
    (?P<whole> [1-9]\d{0,2} (?:,\d{3})+ (?!\d) | \d+ | (?<![^\s$¥€£(-]) (?=\.\d) )
    (?P<fraction> (?:\.\d+)* )
    (?: (?P<code> [A-Za-z_]+\d\w* ) | (?P<scale> [万亿] ) )?
"""
_SCALES = {None: "", "万": "e4", "亿": "e8"}


def stated_numbers(text: str) -> Iterator[Decimal]:
    if not text.isascii():
        text = re.sub("(?<=[０-９])，(?=[０-９])", ",", text).translate(_NARROW)
    for token in re.finditer(_TOKEN, text):
        whole, fraction = token["whole"], token["fraction"]
        if whole is None or token["code"] or fraction.count(".") > 1 or (len(whole) > 1 and whole[0] == "0"):
            continue
        sign = "-" if token["minus"] else ""
        yield Decimal(f"{sign}{whole.replace(',', '')}{fraction}{_SCALES[token['scale']]}")
