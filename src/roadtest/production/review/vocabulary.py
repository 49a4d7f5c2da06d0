"""The words that people write in a column of labels, and which of them means a pass."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from roadtest.core.errors import InputError, Problem
from roadtest.core.trial import FAILURES

_PASSES: Final = "pass passed true yes y 1 ok good correct success ✓ ✔ √ ✅ 通过 合格 正确 成功 是 对"
_FAILS: Final = "fail failed false no n 0 bad incorrect wrong failure ✗ ✘ × ❌ 不通过 未通过 不合格 错误 失败 否 错"
_MEANINGS: Final = dict.fromkeys(_PASSES.split(), True) | dict.fromkeys([*_FAILS.split(), *FAILURES], False)
UNSURE: Final = frozenset({"unsure", "?", "不确定", "无法判断"})
ABSENT: Final = frozenset({"", "-", "—", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "error_infra", "ungraded"})


def folded(cell: str) -> str:
    """`Pass` and `ＰＡＳＳ` are one word, as are `1`, `1.0` and `1E+00`."""
    word = unicodedata.normalize("NFKC", cell).casefold().strip().removeprefix("'").rstrip("\ufe0f.。")
    if re.fullmatch(r"\d(?:\.\d+)?e\+?\d{1,2}", word, re.ASCII):
        word = f"{float(word):.15g}"
    return re.sub(r"^\+?(-?\d+)(?:[.,]0{1,2})?$", r"\1", word)


def meaning(cell: str) -> bool | None:
    """Whether a well-known word means a pass. None for any other."""
    return _MEANINGS.get(folded(cell))


@dataclass(frozen=True, slots=True)
class Vocabulary:
    sides: dict[str, bool]
    positive: str | None
    """The word that was taken for a pass. If it is None, the two sides are only told apart."""

    def side(self, cell: str) -> bool | None:
        """None for a cell that gives no label."""
        return self.sides.get(folded(cell))


def learn(cells: Sequence[tuple[str, str, int]], positive: str | None) -> Vocabulary:
    """From each cell with its file and line. Raises InputError if they hold more than two kinds of label."""
    named = None if positive is None else folded(positive)
    written = Counter(word for cell, _, _ in cells if (word := folded(cell)))
    counts = Counter({word: n for word, n in written.items() if word == named or word not in UNSURE | ABSENT})
    if len(written) == 2 and len(counts) == 1 and written.keys().isdisjoint({*_MEANINGS, *UNSURE}):
        counts = written  # beside `+` or `some` alone, `-` or `none` is the other label
    if counts.keys() <= _MEANINGS.keys() and (named is None or named in _MEANINGS):
        sides = {word: _MEANINGS[word] == (named is None or _MEANINGS[named]) for word in counts}
        return Vocabulary(sides, next((word for word, side in sides.items() if side), named or "pass"))
    if len(counts) > 2:
        odd = min(counts, key=lambda word: (word in _MEANINGS and not word.isdigit(), counts[word]))
        cell, file, line = next(each for each in cells if folded(each[0]) == odd)
        usual = " and ".join(
            repr(word[:40]) for word, _ in [each for each in counts.most_common() if each[0] != odd][:2]
        )
        raise InputError(Problem(f"labels must be two values, such as {usual}, but here is {cell[:40]!r}", file, line))
    if named is not None and named not in counts:
        raise InputError(f"--positive is {positive!r}, but the labels are {' and '.join(map(repr, counts))}")
    if named is None and not counts.keys().isdisjoint(("pass", "fail")):
        named = "pass" if "pass" in counts else next(word for word in counts if word != "fail")
    return Vocabulary({word: word == (named or min(counts)) for word in counts}, named)
