"""Finding the numbers that a text states, for the `number` operator.

A sign, digit grouping, fraction, exponent or scale word is part of its number, so "7 million" does not state 7.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from roadtest.core.matchers.notation import CURRENCY, MINUS, THIN_SPACE, standardize
from roadtest.core.values import as_number

_MAX_DIGITS = 400
_SPACE = f"[ {THIN_SPACE}]"
_EURO = rf"{_SPACE}?(?:€|EUR|euros?\b)"

_START = re.compile(
    rf"""
      (?P<prefix> (?P<minus>{MINUS})? (?:百分之)? (?P<currency>{CURRENCY}{_SPACE}?)? (?P<late_minus>{MINUS})? )
      (?= \d | (?<![\w.)]) \.\d )
    | [A-Za-z]\w* (?: -\d\w* | (?<=\d)\.\d+ | (?<=_)\{{\d+ )*  # a word or an id
    | (?: √[{{(]? | [\^_]\{{?{MINUS}?(?<!\s_) ) \d[\d.]*           # a root, an exponent or a subscript
    | \\[dtc]?frac (?: \{{ (?:[^{{}}]|\{{[^{{}}]*\}})* \}} ){{2}}  # a fraction with more than numbers in it
    """,
    re.ASCII | re.VERBOSE,
)

_NUMERAL = re.compile(
    rf"""
      (?P<european>                                                # where a comma is the decimal point
          [1-9]\d{{0,2}} (?:[.{THIN_SPACE}\ ]\d{{3}})+ ,\d{{1,2}} (?![\d,]\d|\d)
        | [1-9]\d{{0,2}} (?:\.\d{{3}}){{2,}} (?!\.?\d)
        | [1-9]\d{{0,2}} \.\d{{3}} (?={_EURO})
        | (?<!\d,) (?<![(\[]) \d+ ,\d\d (?![.,]?\d)
        | (?<!\d,) \d+ ,\d (?={_EURO}|\ ?%) | (?<=€) \d+ ,\d (?!\d)
      )
    | (?: [1-9]\d{{0,2}} (?:[,'’_{THIN_SPACE}]\d{{3}})+ (?!\d)
        | [1-9]\d? (?:,\d\d)+ ,\d{{3}} (?!\d)                      # Indian: 1,00,000
        | [1-9]\d{{0,3}} (?:,0\d{{3}})+ (?!\d)                     # Chinese: 1,0000
        | (?<!\d\ ) (?<![\d][-/:]) (?: [1-9]\d? | [1-9]\d\d (?=\ 0|\ \d{{3}}{_EURO}) )
          (?:\ \d{{3}})+ (?![\w-]|\ \d)                            # 7 500, but not the list 100 200 or 7 500ml
        | \d+ | (?=\.\d)
      ) (?:\.\d+)*
    """,
    re.ASCII | re.VERBOSE,
)

_CHINESE_SCALES = {
    "十": 10,
    "百": 100,
    "佰": 100,
    "千": 1000,
    "仟": 1000,
    "万": 10**4,
    "萬": 10**4,
    "亿": 10**8,
    "億": 10**8,
}
_CHINESE_DIGITS = {char: value for value, char in enumerate("一二三四五六七八九", start=1)}
_SCALES: dict[str, int | Fraction] = {
    **_CHINESE_SCALES,
    **dict.fromkeys(("k", "thousand", "grand"), 10**3),
    **dict.fromkeys(("lakh", "lac"), 10**5),
    **dict.fromkeys(("m", "mm", "mn", "mln", "mil", "mio", "million"), 10**6),
    **dict.fromkeys(("b", "bn", "bln", "billion"), 10**9),
    **dict.fromkeys(("t", "tn", "trn", "trillion"), 10**12),
    "dozen": 12,
    "hundred": 100,
    "w": 10**4,
    "crore": 10**7,
    "quadrillion": 10**15,
    "tenth": Fraction(1, 10),
    "hundredth": Fraction(1, 100),
    "thousandth": Fraction(1, 1000),
    "millionth": Fraction(1, 10**6),
    "eighth": Fraction(1, 8),
}
_SCALE = re.compile(
    rf"""
      (?:{_SPACE}+|-)? (?i: (hundredth|thousandth|millionth|hundred|thousand|million|billion|trillion|quadrillion
                            |dozen|lakh|lac|crore|mln|mio|mil|bn|bln|trn) s? | (tenth|eighth) s ) \b
    | \ (grand) \b (?!\ [a-z]) | ([kKMB]|MM|mn|tn) \b | \ (k|M(?=€)) \b | (w) (?=[\u4e00-\u9fff，。])
    | {_SPACE}* [多余个]?
      (十(?![分一二三四五六七八九]) | 百(?![分帕度科货])
      | 千(?![克米瓦卡焦帕伏赫兆分]|字节) | 万(?!分之) | [佰仟萬亿億])
    """,
    re.ASCII | re.VERBOSE,
)
_SCALE_OF_MONEY = re.compile(rf"{_SPACE}?(k|mm?|mn|b|tn?)\b(?![-&'])", re.ASCII | re.IGNORECASE)
"""After an amount of money, `m` means million and not metres."""

_SMALLER_PART = re.compile(rf"(?:零|{_SPACE}|,? and )?(?=\d)")
_EXPONENT = re.compile(
    rf"[eE]([-+{MINUS}]?\d{{1,3}})(?![\w-])|{_SPACE}*[×xX·]{_SPACE}*10\^\(?([-+{MINUS}]?\d{{1,3}})\)?", re.ASCII
)
_POWER = re.compile(rf"\^\(?({MINUS}?\d{{1,2}})(?!\.?\d)\)?")
_DENOMINATOR = re.compile(r" ?/ ?([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,30})(?!\.?\d| ?/ ?\d)")
_NUMERATOR = re.compile(r" ?分之 ?(\d{1,30}(?:\.\d{1,30})?|[一二三四五六七八九])")
_MIXED_FRACTION = re.compile(
    rf"(?:{_SPACE}+|-|又| and )(?:(?P<top>\d\d?)/(?P<bottom>[1-9]\d?)(?![\d/])|(?P<of>[1-9]\d?)分之(?P<parts>\d\d?))"
)
_WORDED_FRACTIONS = [
    (re.compile(r"[ -]and[ -](?:a|one)[ -]half\b|个半|又二分之一"), Fraction(1, 2)),
    (re.compile(r"[ -]and[ -](?:a|one)[ -]quarter\b"), Fraction(1, 4)),
    (re.compile(r"[ -]and[ -]three[ -]quarters\b"), Fraction(3, 4)),
]
_SMALL_CHANGE = re.compile(
    r"[元块](?P<tenths>\d)(?:[角毛](?:(?P<hundredths>\d)分)?|(?![\w.%]))| dollars? (?:and )?(?P<cents>\d\d?) cents?\b"
)
_PART_OF_SOMETHING_ELSE = re.compile(r"[A-Za-z_]+\d\w*| ?[π√]|\^\{?[A-Za-z\d(]", re.ASCII)
"""Follows digits that state no number by themselves: the id 7f3a, or the formulas 7π and 7^n."""
_RANGE = re.compile(r" ?(?:[-~到至]|to) ?")


def states_number(text: str, number: float) -> bool:
    """Whether `text` states `number`."""
    if (exact := as_number(number)) is None:
        return False
    wanted = Fraction(exact)
    for stated in stated_numbers(text):
        # A float cannot hold 1/3, so a fraction with no decimal form is compared as the nearest float.
        is_recurring = 10**_MAX_DIGITS % stated.denominator != 0 and abs(stated) < 10**15
        if stated == wanted or (is_recurring and float(stated) == number):
            return True
    return False


def stated_numbers(text: str) -> Iterator[Fraction]:
    """The value of each number that is written in digits."""
    reader = _Reader(standardize(text))
    while start := _START.search(reader.text, reader.position):
        reader.position = start.end()
        if start["prefix"] is not None and (value := reader.number(is_money=bool(start["currency"]))) is not None:
            yield -value if start["minus"] or start["late_minus"] else value


class _Reader:
    """Reads the parts of one number from a position in standardized text, and moves past them."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text, self.position = text, position

    def number(self, *, is_money: bool) -> Fraction | None:
        """The unsigned number that starts here. None if the digits are an id or part of a formula."""
        before = self.text[max(0, self.position - 8) : self.position]
        value = self._numeral()
        if value is None:
            return None
        if exponent := self._take(_EXPONENT):
            value *= Fraction(10) ** _signed(exponent[1] or exponent[2])
        elif value and (power := self._take(_POWER)):
            value **= _signed(power[1])
        elif self._take(_PART_OF_SOMETHING_ELSE):
            return None
        elif denominator := re.search(
            r"([一二三四五六七八九]?)([十百千万]?)([一二三四五六七八九]?)(?<=\w)分之$", before
        ):
            value /= _chinese_denominator(*denominator.groups())
        elif not re.search(r"\d ?/ ?$", before):  # the last parts of a date such as 1/7/2026 are no fraction
            value = self._with_fraction(value, is_money)
        scale = self._scale(is_money)
        if scale == 1:
            return value * self._scale_of_range(value, is_money)
        return value * scale + self._smaller_parts(scale)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def _numeral(self) -> Fraction | None:
        """Digits with their grouping and point. None for a version (1.2.7) or a code with a leading zero (007)."""
        found = self._take(_NUMERAL)
        if found is None:
            return None
        digits = found[0].replace(".", "").replace(",", ".") if found["european"] else found[0]
        digits = re.sub(r"[^\d.]", "", digits)
        if digits.count(".") > 1 or re.match(r"0\d", digits) or len(digits) > _MAX_DIGITS:
            return None
        return Fraction(Decimal(digits))

    def _with_fraction(self, value: Fraction, is_money: bool) -> Fraction:
        """Completes 7/8, 8分之7, 7 1/2, "7 and a half" and 7元5角. "$7/2 kg" is a price, and stays 7."""
        if not is_money and (denominator := self._take(_DENOMINATOR)):
            return value / int(denominator[1].replace(",", ""))
        if value and (numerator := self._take(_NUMERATOR)):
            return Fraction(_CHINESE_DIGITS.get(numerator[1], numerator[1])) / value
        if value.denominator != 1:
            return value
        if mixed := _MIXED_FRACTION.match(self.text, self.position):
            part = Fraction(int(mixed["top"] or mixed["parts"]), int(mixed["bottom"] or mixed["of"]))
            if part < 1:
                self.position = mixed.end()
                return value + part
        if change := self._take(_SMALL_CHANGE):
            return value + Fraction(int(change["cents"] or change["tenths"] + (change["hundredths"] or "0")), 100)
        return value + next((part for words, part in _WORDED_FRACTIONS if self._take(words)), 0)

    def _scale(self, is_money: bool) -> int | Fraction:
        """The product of the scale words here, as in "hundred thousand" and 千万. 1 if there are none."""
        scale: int | Fraction = 1
        for _ in range(3):
            word = self._take(_SCALE) or (is_money and scale == 1 and self._take(_SCALE_OF_MONEY))
            if not word:
                break
            scale *= _SCALES[next(filter(None, word.groups())).lower()]
        return scale

    def _smaller_parts(self, scale: int | Fraction) -> Fraction:
        """The rest of a number that is written in parts: 3万5千, 3万5, 1亿2000万, "2 million 500 thousand"."""
        total = Fraction(0)
        while True:
            ahead = _Reader(self.text, self.position)
            link = ahead._take(_SMALLER_PART)
            if link is None or (part := ahead._numeral()) is None:
                return total
            smaller = ahead._scale(is_money=False)
            if part * smaller >= scale or smaller >= scale or (smaller == 1 and link[0] not in ("", "零")):
                return total
            self.position = ahead.position
            if smaller == 1:
                return total + (part * scale / 10 if part < 10 and not link[0] else part)
            total, scale = total + part * smaller, smaller

    def _scale_of_range(self, low: Fraction, is_money: bool) -> int | Fraction:
        """Returns the scale that a range gives its first number, as in "3 to 7 million" and 3-7万, or else 1."""
        ahead = _Reader(self.text, self.position)
        if ahead._take(_RANGE) and (high := ahead._numeral()) is not None and low < high:
            return ahead._scale(is_money)
        return 1


def _signed(digits: str) -> int:
    return int(digits.replace(MINUS, "-"))


def _chinese_denominator(times: str, scale: str, units: str) -> int:
    """The value of what stands before 分之. 百分之7 is 7%, which states 7, so 百 alone counts as 1."""
    if (times, scale, units) == ("", "百", ""):
        return 1
    return _CHINESE_DIGITS.get(times, 1) * _CHINESE_SCALES.get(scale, 1) + _CHINESE_DIGITS.get(units, 0)
