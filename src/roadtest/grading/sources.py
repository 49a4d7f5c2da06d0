"""Finds out whether the identifiers in a call's arguments came from something that the agent had read."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from roadtest.core.jsonio import dumps
from roadtest.core.values import Json

_IDENTIFIER_NAME: Final = (
    r"(?:^|_)(?:ids?|uuid|sku|email|phone|iban)$|_(?:no|number)s?$|(?:单号|编号|账号|卡号|手机号|邮箱)$"
)
_MADE_UP_BY_AGENT: Final = r"idempoten|^(?:request|correlation|trace|client|new)_"
_TOKEN: Final = re.compile(r"[a-z0-9]+|[^\x00-\x7f]")
"""A run of ASCII letters and digits, or one character of another script."""
_WORD_CHARACTERS: Final = frozenset("abcdefghijklmnopqrstuvwxyz0123456789")


@lru_cache(maxsize=4096)
def is_identifier(name: str) -> bool:
    """Whether an argument's name, such as `order_id`, says that its value identifies an existing record."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", name).lower()
    return bool(re.search(_IDENTIFIER_NAME, words)) and not re.search(_MADE_UP_BY_AGENT, words)


def identifiers(args: dict[str, Json], idempotency_key: str | None = None) -> Iterator[str]:
    """Yields the values of identifier arguments, at any depth. The agent makes up its own idempotency key."""
    for name, value in args.items():
        if isinstance(value, dict):
            yield from identifiers(value)
        elif isinstance(value, list):
            for item in value:
                yield from identifiers({name: item})
        elif type(value) in (str, int) and value != "" and name != idempotency_key and is_identifier(name):
            yield str(value)


class Sources:
    """The messages and tool results so far, indexed by token so that a look-up does not read them all again."""

    def __init__(self) -> None:
        self._unindexed: deque[Json] = deque()
        self._texts: list[str] = []
        self._mentioned: set[str] = set()
        self._positions: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        """For each token, the texts that have it and its offset in each."""
        self._searched: dict[tuple[str, str], int] = {}
        """For an identifier and one of its tokens, how many positions of the token are known not to match."""

    def add(self, source: Json) -> None:
        self._unindexed.append(source)

    def mention(self, identifier: str) -> bool:
        """Whether some source has the identifier as a whole word, ignoring case. A123 does not mention A12."""
        if identifier in self._mentioned:
            return True
        wanted = identifier.lower().lstrip("#") or identifier
        tokens = list(_TOKEN.finditer(wanted))
        while not (self._texts and self._find(wanted, tokens)):
            if not self._unindexed:
                return False
            self._index(self._unindexed.popleft())  # only now: results can be large, and the user often gave the id
        self._mentioned.add(identifier)
        return True

    def _index(self, source: Json) -> None:
        text = source if isinstance(source, str) else dumps(source).decode().replace("\\n", " ").replace("\\t", " ")
        text = text.lower()
        self._texts.append(text)
        for token in _TOKEN.finditer(text):
            self._positions[token[0]].append((text, token.start()))

    def _find(self, wanted: str, tokens: list[re.Match[str]]) -> bool:
        if not tokens:
            return self._find_punctuation(wanted)
        rarest = min(tokens, key=lambda token: len(self._positions.get(token[0], ())))
        positions, key = self._positions.get(rarest[0], []), (wanted, rarest[0])
        for number in range(self._searched.get(key, 0), len(positions)):
            text, offset = positions[number]
            if _is_at(text, offset - rarest.start(), wanted):
                return True
            self._searched[key] = number + 1
        return False

    def _find_punctuation(self, wanted: str) -> bool:
        """Searches the texts themselves, for an identifier such as `-` that has no token."""
        for number in range(self._searched.get((wanted, ""), 0), len(self._texts)):
            text = self._texts[number]
            if any(_is_at(text, found.start(), wanted) for found in re.finditer(re.escape(wanted), text)):
                return True
            self._searched[wanted, ""] = number + 1
        return False


def _is_at(text: str, start: int, wanted: str) -> bool:
    """Whether the text has `wanted` at this offset, with no letter or digit on either side."""
    if start < 0 or not text.startswith(wanted, start):
        return False
    end = start + len(wanted)
    return text[start - 1 : start] not in _WORD_CHARACTERS and text[end : end + 1] not in _WORD_CHARACTERS
