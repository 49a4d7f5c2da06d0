"""Finding names in rules that look like misspellings. A rule about a misspelt tool or argument can never fail."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from roadtest.core.trace import ToolStep

_MAX_KEYS = 2000
"""The most keys that are remembered for one tool, since the keys of a result may be ids."""
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W_A-Za-z0-9]+")
_NAMESPACE = re.compile(r".*(?:[./:]|__)")


class SeenNames:
    """Collects the tools that a run called, and the keys in the arguments and results of those that rules name."""

    def __init__(self, rule_names: Mapping[str, Sequence[str]]) -> None:
        self._rule_names = rule_names
        self._keys: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, calls: Iterable[ToolStep]) -> None:
        for call in calls:
            if call.error is not None and call.error.code == "UNKNOWN_TOOL":
                continue
            keys = self._keys[call.tool]
            if wanted := self._rule_names.get(call.tool):
                found = (*keys_in(call.args), *keys_in(call.result))
                keys.update(key for key in found if len(keys) < _MAX_KEYS or key in wanted)

    def near_misses(self, declared_tools: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Yields each name in a rule that was never seen or declared, with the seen name that it nearly matches."""
        declared = set(declared_tools)
        for tool, keys in sorted(self._rule_names.items()):
            if tool in self._keys:
                for key in keys:
                    if key not in self._keys[tool] and (near := _nearest(key, self._keys[tool])):
                        yield f"{tool}.{key}", f"{tool}.{near}"
            elif tool not in declared and (near := _nearest(tool, self._keys)):
                yield tool, near


def keys_in(value: Any) -> Iterator[str]:
    """Yields the keys of a JSON value, at any depth."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield from item
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)


def _nearest(name: str, seen: Iterable[str]) -> str | None:
    return min((each for each in seen if is_near_miss(name, each)), default=None)


def is_near_miss(name: str, other: str) -> bool:
    """Whether two names differ only by case, separators, a namespace, the order of their words, or a typo.

    Names whose words differ in meaning, such as `get_user` and `set_user`, or `lock` and `unlock`, are not near.
    """
    bare, other_bare = _NAMESPACE.sub("", name), _NAMESPACE.sub("", other)
    if bare == other or other_bare == name:
        return True
    words, other_words = _words(name), _words(other)
    if sorted(words) == sorted(other_words):
        return True
    if len(words) != len(other_words):
        return _edit_distance("".join(words), "".join(other_words)) <= 1
    return all(left == right or _is_typo(left, right) for left, right in zip(words, other_words, strict=True))


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _is_typo(word: str, other: str) -> bool:
    if word.isdecimal() and other.isdecimal():
        return False
    length, same_start = max(len(word), len(other)), word[0] == other[0]
    distance = _edit_distance(word, other)
    return (distance == 1 and (same_start or length >= 5)) or (distance == 2 and same_start and length >= 7)


def _edit_distance(left: str, right: str) -> int:
    """The fewest insertions, deletions, replacements and swaps of neighbours that turn one text into the other."""
    before: list[int] = []
    last = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        row = [i]
        for j, b in enumerate(right, 1):
            row.append(min(last[j] + 1, row[j - 1] + 1, last[j - 1] + (a != b)))
            if i > 1 and j > 1 and a == right[j - 2] and b == left[i - 2]:
                row[j] = min(row[j], before[j - 2] + 1)
        before, last = last, row
    return last[-1]
