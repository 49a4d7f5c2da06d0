"""The cells of a sheet of labels: the words that people use for a pass, and text that survives a spreadsheet."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Final

from roadtest.core.errors import InputError, Problem
from roadtest.core.escape import cell, visible
from roadtest.core.trial import FAILURES

_PASSES: Final = "pass passed true yes y 1 ok good correct success ✓ ✔ √ ✅ 通过 合格 正确 成功 是 对"
_FAILS: Final = "fail failed false no n 0 bad incorrect wrong failure ✗ ✘ × ❌ 不通过 未通过 不合格 错误 失败 否 错"
_MEANINGS: Final = dict.fromkeys(_PASSES.split(), True) | dict.fromkeys([*_FAILS.split(), *FAILURES], False)
UNSURE: Final = frozenset({"unsure", "?", "不确定", "无法判断"})
ABSENT: Final = frozenset({"", "-", "—", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "error_infra", "ungraded"})


def normalize_label(cell: str) -> str:
    """Normalizes a cell, so that `Pass` equals `ＰＡＳＳ`, and `1` equals `1.0` and `1E+00`."""
    word = unicodedata.normalize("NFKC", cell).casefold().strip().removeprefix("'").rstrip("\ufe0f.。")
    if re.fullmatch(r"\d(?:\.\d+)?e\+?\d{1,2}", word, re.ASCII):
        word = f"{float(word):.15g}"
    return re.sub(r"^\+?(-?\d+)(?:[.,]0{1,2})?$", r"\1", word)


def means_pass(cell: str) -> bool | None:
    """Returns whether a well-known word means a pass, or None for any other word."""
    return _MEANINGS.get(normalize_label(cell))


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The words that one sheet uses as labels."""

    sides: dict[str, bool]
    """Whether each word means a pass."""
    positive: str | None
    """The word that means a pass. If it is None, `sides` only tells the two labels apart."""

    def side(self, cell: str) -> bool | None:
        """Returns whether a cell means a pass, or None if it holds no label."""
        return self.sides.get(normalize_label(cell))


def read_vocabulary(cells: Sequence[tuple[str, str, int]], positive: str | None) -> Vocabulary:
    """Works out which words mean a pass and a fail, from each cell with its file and line.

    Raises InputError if there are more than two kinds of label.
    """
    named = None if positive is None else normalize_label(positive)
    written = Counter(word for cell, _, _ in cells if (word := normalize_label(cell)))
    counts = Counter({word: n for word, n in written.items() if word == named or word not in UNSURE | ABSENT})
    if len(written) == 2 and len(counts) == 1 and written.keys().isdisjoint({*_MEANINGS, *UNSURE}):
        counts = written  # beside `+` or `some` alone, `-` or `none` is the other label
    if counts.keys() <= _MEANINGS.keys() and (named is None or named in _MEANINGS):
        sides = {word: _MEANINGS[word] == (named is None or _MEANINGS[named]) for word in counts}
        return Vocabulary(sides, next((word for word, side in sides.items() if side), named or "pass"))
    if len(counts) > 2:
        odd = min(counts, key=lambda word: (word in _MEANINGS and not word.isdigit(), counts[word]))
        cell, file, line = next(each for each in cells if normalize_label(each[0]) == odd)
        usual = " and ".join(
            repr(word[:40]) for word, _ in [each for each in counts.most_common() if each[0] != odd][:2]
        )
        raise InputError(Problem(f"labels must be two values, such as {usual}, but here is {cell[:40]!r}", file, line))
    if named is not None and named not in counts:
        raise InputError(f"--positive is {positive!r}, but the labels are {' and '.join(map(repr, counts))}")
    if named is None and not counts.keys().isdisjoint(("pass", "fail")):
        named = "pass" if "pass" in counts else next(word for word in counts if word != "fail")
    return Vocabulary({word: word == (named or min(counts)) for word in counts}, named)


_UNPRINTABLE: Final = re.compile(r"[^\S ]|[\ufeff\u200b]|_(?=x[0-9A-Fa-f]{4}_)")
"""What a JSON string in a cell spells out. A workbook reads `_x0041_` as a character."""
_CONVERTIBLE: Final = re.compile(
    r"""
      true | false | wahr | falsch | vrai | faux | verdadero | falso | \#[A-Z/0_]+[!?]?
    | (?=.*\d) (?:
          [\W\d年月日时分秒点上下午]
        | (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) (?:r?uary|ch|il|e|y|ust|t?ember|t|ober)?
        | (?:(?<=\d)|(?<=\d\ )) (?:[etz]|[ap]m?)  # as in 1e5, 2026-01-05T09:00Z and 3 pm
      )++
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
"""Text that a spreadsheet may turn into a truth value, an error, a number, a date or a time."""
_PLAIN_INTEGER: Final = re.compile(r"0|[1-9][0-9]{0,10}")
"""These come back from a spreadsheet as they were."""


def escaped(text: str) -> str:
    """Escapes a cell, so that no spreadsheet runs or converts it. `unescaped` restores the exact text."""
    is_odd = text != text.strip() or visible(text) != text or _UNPRINTABLE.search(text.replace("\n", ""))
    if is_odd or (text.startswith('"') and unescaped(text) != text):
        spelt = (json.dumps(each, ensure_ascii=visible(each) != each)[1:-1] for each in text)
        return "'\"" + _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(spelt)) + '"'
    is_convertible = _CONVERTIBLE.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text)
    return f"'{text}" if text.startswith("'") or is_convertible else cell(text)


def unescaped(text: str) -> str:
    """Undoes `escaped`, also after a spreadsheet has dropped the leading `'`."""
    if text.startswith(("'\"", '"')):
        with suppress(ValueError):
            spelt = str(json.loads(text.removeprefix("'")))
            if text.startswith("'") or escaped(spelt) == f"'{text}":
                return spelt
    return text[1:] if text.startswith("'") and escaped(text[1:]) != text[1:] else text


def is_copy_of(original: str, text: str) -> bool:
    """Whether a text is the original, or what a spreadsheet may make of it.

    A spreadsheet reads `007` as 7, and writes `?` for each character that its code page lacks.
    """
    with suppress(ArithmeticError):
        return original == text or Decimal(original) == Decimal(text)
    if text.count("?") <= original.count("?") or original.isascii():
        return False
    lost = {ord(each): None for each in {*original, "?"} if each == "?" or not (each.isascii() or each in text)}
    return original.translate(lost) == text.translate(lost)
