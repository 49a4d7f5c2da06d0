"""Telling whether one name of a tool or a key looks like a misspelling of another."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W_A-Za-z0-9]+")
_NAMESPACE = re.compile(r".*(?:[./:]|__)")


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


def nearest(name: str, seen: Iterable[str]) -> str | None:
    """One of the names seen that this name looks like a misspelling of, if any."""
    return min((each for each in seen if is_near_miss(name, each)), default=None)


def nearest_key(key: str, seen: Iterable[str]) -> str | None:
    """Like `nearest`, for the keys of objects. Among those, `order`, `order_id` and `id` are near each other too."""
    words = _words(key)

    def differs_by_id(other: list[str]) -> bool:
        shorter, longer = sorted((words, other), key=len)
        return len(longer) > 1 and longer[-1] == "id" and shorter in (longer[:-1], ["id"])

    return min((each for each in seen if is_near_miss(key, each) or differs_by_id(_words(each))), default=None)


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
