"""Masking credentials in everything that is stored or printed."""

import os
import re
from collections.abc import Collection, Iterable

from roadtest.core.jsonio import dumps, loads
from roadtest.core.values import MASK, Json

_MIN_PREFIX = 8
"""The start of a secret is masked in a message that was cut short, if it has this many characters."""
_SECRET_NAME = re.compile(r"(API_?KEY|SECRET|PASSWORD|TOKEN|ACCESS_KEY|(^|_)KEY)$", re.IGNORECASE)
_RECORD_FIELDS = frozenset({"id", "task", "kind", "verdict", "grade", "check", "section", "safety", "label", "ending"})


class Scrubber:
    """Masks the given values, and the values of environment variables whose names look like credentials.

    Values under 4 characters are left alone, since they cannot be told from ordinary text. For a variable that the
    suite does not name, the limit is 8.
    """

    def __init__(self, values: Iterable[str] = (), spared: Collection[str] = ()) -> None:
        """A variable's value is not masked if it overlaps one of `spared`, the texts that checks still look for."""
        from_environment = {
            value for name, value in os.environ.items() if len(value) >= 8 and _SECRET_NAME.search(name)
        }
        from_environment = {
            value for value in from_environment if not any(each in value or value in each for each in spared)
        }
        forms = {form for value in (*from_environment, *values) for form in (value, value.strip()) if len(form) >= 4}
        self._values = sorted(forms, key=len, reverse=True)
        self._encoded = [dumps(value[:_MIN_PREFIX])[1:-1] for value in self._values]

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
