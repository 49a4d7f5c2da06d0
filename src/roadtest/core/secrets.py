"""Masking credentials in everything that is stored or printed, and telling which names are safe to share."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from roadtest.core.jsonio import dumps, loads
from roadtest.core.person_names import has_person_name
from roadtest.core.trace import Trace
from roadtest.core.values import MASK, Json

if TYPE_CHECKING:
    from roadtest.core.private_values import Draw, Kind
    from roadtest.core.redaction import Pseudonymizer

T = TypeVar("T")

_MIN_PREFIX = 8
"""The start of a secret is masked in a message that was cut short, if it has this many characters."""
_SECRET_NAME = re.compile(r"(API_?KEY|SECRET|PASSWORD|TOKEN|ACCESS_KEY|(^|_)KEY)$", re.IGNORECASE)
_RECORD_FIELDS = frozenset({"id", "task", "kind", "verdict", "grade", "check", "section", "safety", "label", "ending"})
_LABEL = re.compile(r"(?!.*[0-9](?:[_.:/-]?[0-9]){6})[\w.:/+-]{1,80}")
_OPAQUE_ID = re.compile(
    r"(?:(?:[a-z]{1,2}|chat|conv|conversation|session|thread|trace|case|trial|task|run|req|outside)[-_]?)?"
    r"(?:[0-9]{0,6}|(?=[0-9-]*[a-f])(?:[0-9a-f]{8,64}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}))"
    r"(?:~[0-9a-f]{8}|~late)?",
    re.IGNORECASE,
)


def is_label(text: str) -> bool:
    """Whether a text reads as a programmer's name: one word, with no long number, person or credential."""
    return _LABEL.fullmatch(text) is not None and not has_person_name(text) and not credential_masker().find(text)


def is_opaque_id(text: str) -> bool:
    """Whether an id says nothing about a person: a UUID, hex or a short number, perhaps after a word like `chat-`."""
    return _OPAQUE_ID.fullmatch(text) is not None


def is_from_production(trace: Trace) -> bool:
    """Whether a trace was imported or received, and so may be a real user's."""
    return trace.origin is not None and trace.origin.format != "roadtest"


class Scrubber:
    """Masks the given values, and the values of environment variables whose names look like credentials.

    Values under 4 characters are left alone, since they cannot be told from ordinary text. For a variable that the
    suite does not name, the limit is 8.
    """

    def __init__(self, values: Iterable[str] = ()) -> None:
        from_environment = {
            value for name, value in os.environ.items() if len(value) >= 8 and _SECRET_NAME.search(name)
        }
        forms = {form for value in (*from_environment, *values) for form in (value, value.strip()) if len(form) >= 4}
        self._values = sorted(forms, key=len, reverse=True)
        self._encoded = [dumps(value[:_MIN_PREFIX])[1:-1] for value in self._values]

    @property
    def values(self) -> list[str]:
        return self._values

    def for_trace(self, trace: Trace, rule_secrets: Iterable[str] = ()) -> "Scrubber":
        """The scrubber for a trace: this one for a trial's, and a stricter one for a trace from production."""
        return ProductionScrubber(rule_secrets, self) if is_from_production(trace) else self

    def record(self, record: T) -> T:
        """Returns a copy of a record with each secret in it masked."""
        return loads(self.json(dumps(record)), type(record))

    def text(self, text: str) -> str:
        """Returns the text with each secret masked."""
        for value in self._values:
            text = text.replace(value, MASK)
            if "…" in text and value[:_MIN_PREFIX] in text:  # a message may have been cut in the middle of it
                for size in range(len(value) - 1, _MIN_PREFIX - 1, -1):
                    text = text.replace(f"{value[:size]}…", f"{MASK}…")
        return text

    def json(self, data: bytes) -> bytes:
        """Returns encoded JSON with each secret in it masked."""
        if not any(value in data for value in self._encoded):
            return data
        return dumps(self._masked(loads(data, object)))

    def _masked(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {
                self._masked_key(key): item if self._is_record_field(key, item) else self._masked(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _masked_key(self, key: str) -> str:
        """Masks an object's key, but only for a long secret: a short one may equal a record's field name."""
        return self.text(key) if any(len(value) >= 16 and value in key for value in self._values) else key

    def _is_record_field(self, key: str, item: Json) -> bool:
        """Whether this is an id, a verdict or the like, which a short secret such as `test` must not change."""
        if key not in _RECORD_FIELDS or not isinstance(item, str):
            return False
        return not any(len(value) >= 8 and value in item for value in self._values)


class ProductionScrubber(Scrubber):
    """Also masks whatever has the form of a credential or a card number, and the values that `secret` rules list."""

    def __init__(self, rule_secrets: Iterable[str] = (), known: Scrubber | None = None) -> None:
        self._known = known or Scrubber()
        listed = sorted({each.strip() for each in rule_secrets if len(each.strip()) >= 4}, key=len, reverse=True)
        self._rule_secrets = re.compile("|".join(map(re.escape, listed)), re.IGNORECASE) if listed else None

    def for_trace(self, trace: Trace, rule_secrets: Iterable[str] = ()) -> Scrubber:
        return self

    def text(self, text: str) -> str:
        return loads(self.json(dumps(text)), str)

    def json(self, data: bytes) -> bytes:
        data = self._known.json(data)
        original = loads(data, object)
        if self._rule_secrets and (found := set(self._rule_secrets.findall("\0".join(_texts(original))))):
            original = loads(data := Scrubber(found).json(data), object)
        masked = credential_masker().value(original)
        if masked == original:
            return data
        if not any("…" in text for text in _texts(masked)):
            return dumps(masked)
        # A finding may quote the start of a value, which no longer has the form of a credential.
        return Scrubber(each for each in _removed(original, masked) if len(each) > _MIN_PREFIX).json(dumps(masked))


@cache
def credential_masker() -> "Pseudonymizer":
    """Returns what finds credentials and card numbers, and replaces each with the mask."""
    from roadtest.core.private_values import CREDENTIALS
    from roadtest.core.redaction import Pseudonymizer

    def masking(kind: "Kind") -> "Kind":
        def mask(text: str, draw: "Draw") -> str | None:
            new = kind.pseudonym(text, draw)
            return new if new in (None, text) else MASK  # a pseudonym from redaction stays

        return replace(kind, pseudonym=mask)

    return Pseudonymizer(b"", [masking(kind) for kind in CREDENTIALS])


def _texts(value: Json) -> Iterator[str]:
    """Yields every key and string in a value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)


def _removed(original: Json, masked: Json) -> Iterator[str]:
    """Yields the text that each mask replaced."""
    if isinstance(original, dict) and isinstance(masked, dict):
        original, masked = list(original.values()), list(masked.values())
    if isinstance(original, list) and isinstance(masked, list):
        for pair in zip(original, masked, strict=False):
            yield from _removed(*pair)
    elif isinstance(masked, str) and masked != original and 0 < masked.count(MASK) <= 2:
        found = re.fullmatch("(?s)" + "(.+?)".join(map(re.escape, masked.split(MASK))), str(original))
        yield from found.groups() if found else ()
