"""Finds private values in text and JSON, and replaces them with pseudonyms or masks."""

import hashlib
import hmac
import json
import re
import secrets
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Final, NamedTuple, TypeVar

from roadtest.core.private_values import FIXED_FORMS, SECRET_PSEUDONYM, Draw, Kind
from roadtest.core.values import Json, is_number

T = TypeVar("T")

_WIDE: Final = "０１２３４５６７８９"
_NARROWED: Final = str.maketrans(_WIDE + "＠．＋－‐‑–（）\u3000\xa0’", string.digits + "@.+----()  '")
_WIDENED: Final = str.maketrans(string.digits, _WIDE)
_ESCAPE: Final = r"\\u[0-9a-fA-F]{4}|\\[nrt]"
_HIDDEN: Final = "\0"
_LONGEST_CACHED: Final = 200
_MAX_LEARNT: Final = 100
_LONGEST_WORD: Final = 10
_CALL_DATA: Final = ("args", "result", "real_result")
_PARTS_OF_A_FIELD: Final = frozenset({"value", "old", "new", "current", "confirm"})


class Hit(NamedTuple):
    """A private value's place in a text, and its pseudonym."""

    start: int
    end: int
    new: str
    kind: str = "private"
    labelled: bool = False


def remove_personal(text: str) -> str:
    """Masks all the personal data and credentials that can be found in a short text, as `[phone]` or `[name]`."""
    return splice(text, [hit._replace(new=f"[{hit.kind}]") for hit in _personal_finder().find(text)])


@cache
def _personal_finder() -> "Pseudonymizer":
    from roadtest.core.personal_data import PERSONAL

    return Pseudonymizer(secrets.token_bytes(32), PERSONAL)


class Pseudonymizer:
    """Replaces private values with pseudonyms. Under one key, a value always gets the same one. Thread-safe."""

    _sees_only_data = False
    """Whether every value that it is given is the user's data, and never a record with counts of its own."""

    def __init__(
        self,
        key: bytes,
        kinds: Sequence[Kind] = FIXED_FORMS,
        patterns: Sequence[tuple[str, str | None]] = (),
        keep: Callable[[str], bool] = lambda value: False,
    ) -> None:
        """`patterns` are the user's regular expressions, each with its pseudonym's shape. `keep` exempts a value."""
        self._key = key
        self._keep = keep
        self._text_kinds = [kind for kind in kinds if kind.field is None]
        fields = [(re.compile(kind.field), kind) for kind in kinds if kind.field is not None]
        self._field_kinds = lru_cache(4096)(lambda name: [kind for label, kind in fields if label.search(name)])
        self._patterns = [(re.compile(match), shape or "") for match, shape in patterns]
        self._pseudonyms = re.compile("|".join([SECRET_PSEUDONYM, *(_form_of(shape) for _, shape in patterns)]))
        self._find_cached = lru_cache(4096)(self.find)

    def value(self, value: Json) -> Json:
        """Returns a copy of a JSON value with its text, numbers and keys redacted."""
        return self.record(lambda whole, change: change(whole), value)

    def text(self, text: str) -> str:
        return str(self.value(text))

    def record(self, rewrite: Callable[[T, Callable[[Json], Json]], T], record: T) -> T:
        """Redacts a record through `rewrite`, which copies it with a change applied to each of its values.

        A password that is labelled in one place is also replaced where it appears without the label.
        """
        learnt: dict[str, str] = {}
        record = rewrite(record, partial(self._walk, learnt=learnt))
        return self.replace_labelled(rewrite, record, learnt)

    def labelled_values(self, value: Json) -> dict[str, str]:
        """Returns the passwords and PINs that a label gives away in a JSON value, each with what replaces it."""
        learnt: dict[str, str] = {}
        self._walk(value, learnt)
        return learnt

    def replace_labelled(
        self, rewrite: Callable[[T, Callable[[Json], Json]], T], record: T, learnt: Mapping[str, str]
    ) -> T:
        """Replaces values that were labelled elsewhere, wherever they stand alone in a record."""
        if not learnt:
            return record
        values = sorted(list(learnt)[:_MAX_LEARNT], key=len, reverse=True)
        bare = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(map(_standing_alone, values))})(?![A-Za-z0-9])")
        change = partial(bare.sub, lambda found: learnt[found[0]])
        return rewrite(record, partial(_each_text, change=change, is_data=self._sees_only_data))

    def find(self, text: str) -> list[Hit]:
        """Returns the private values in plain text. One that is kept, or is a pseudonym already, replaces itself."""
        # The search runs on a view of the same length, in which whatever has been found is hidden.
        view = text if text.isascii() else text.translate(_NARROWED)
        if "\\" in view:
            view = re.sub(_ESCAPE, lambda found: _HIDDEN * len(found[0]), view)
        hits: list[Hit] = []
        for kind in self._text_kinds:
            if found := self._hits(kind, view, text):
                hits += found
                view = _hide(view, found)
        if self._patterns:
            hits += self._pattern_hits(_hide(text, hits))
        return hits

    def find_in_field(self, name: str, text: str) -> list[Hit]:
        """Returns the private value that the name of its field gives away, as `password` does."""
        return next((hits for kind in self._field_kinds(name[-24:]) if (hits := self._hits(kind, text, text))), [])

    def draw(self, value: str, alphabet: str, length: int) -> str:
        """Returns characters of `alphabet` that depend only on `value` and the key."""
        seed = hmac.digest(self._key, f"{alphabet}\n{value}".encode("utf-8", "surrogatepass"), "sha256")
        stream = memoryview(hashlib.shake_256(seed).digest(2 * length))
        return "".join(alphabet[(stream[2 * at] << 8 | stream[2 * at + 1]) % len(alphabet)] for at in range(length))

    def _walk(self, value: Json, learnt: dict[str, str], name: str = "") -> Json:
        if isinstance(value, dict):
            return {
                self._plain(str(key), learnt): self._walk(item, learnt, _field_name(value, str(key), name))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._walk(item, learnt, name) for item in value]
        if isinstance(value, str):
            return _replaced(value, self.find_in_field(name, value), learnt) or self._text(value, learnt)
        if not is_number(value) or not 100 <= value < 1e20 or value % 1:
            return value
        digits = str(int(value))
        name = "" if name.lower().endswith("token") else name  # as in `time_to_first_token`
        new = _replaced(digits, self.find_in_field(name, digits), learnt)
        new = new or (self._plain(digits, learnt) if value >= 1e5 else digits)
        return value if new == digits else type(value)(new) if new.isdigit() else new

    def _text(self, text: str, learnt: dict[str, str]) -> str:
        """Redacts text. Text that holds JSON, as a span's attributes do, is redacted as that data."""
        if text[:1] not in ("{", "[", '"'):
            return self._plain(text, learnt)
        try:
            data = json.loads(text, object_pairs_hook=_without_repeated_keys)
            new = self._walk(data, learnt)
        except (ValueError, RecursionError):
            return self._plain(text, learnt)
        return text if new == data else json.dumps(new, ensure_ascii=False)

    def _plain(self, text: str, learnt: dict[str, str]) -> str:
        hits = self._find_cached(text) if len(text) <= _LONGEST_CACHED else self.find(text)
        return _replaced(text, hits, learnt) or text

    def _hits(self, kind: Kind, view: str, text: str) -> list[Hit]:
        hits = []
        for start, end in kind.find(view):
            written, seen = text[start:end], view[start:end]
            new = kind.pseudonym(seen, self.draw)
            if new is None:
                continue
            if new == seen or self._keep(written):
                new = written
            elif any(digit in written for digit in _WIDE) and "@" not in new:
                new = new.translate(_WIDENED)
            hits.append(Hit(start, end, new, kind.name, kind.labelled))
        return hits

    def _pattern_hits(self, view: str) -> list[Hit]:
        view = self._pseudonyms.sub(lambda found: _HIDDEN * len(found[0]), view)
        hits: list[Hit] = []
        for pattern, shape in self._patterns:
            found = [
                Hit(*piece.span(), _shaped(piece[0], shape, self.draw))
                for match in pattern.finditer(view)
                for piece in _pieces(match)
                if not self._keep(piece[0])
            ]
            hits += found
            view = _hide(view, found)
        return hits


def _field_name(record: dict[str, Json], key: str, parent: str) -> str:
    """Returns the name that says what a value is, also in `{name: password, value: …}` and `{password: {old: …}}`."""
    if key not in _PARTS_OF_A_FIELD:
        return key
    named = record.get("name") or record.get("key") or record.get("field")
    return named if isinstance(named, str) else parent


def _standing_alone(value: str) -> str:
    """Returns a pattern for a value. A PIN is not looked for inside a date, a decimal or an order number."""
    is_short_number = value.isdigit() and len(value) < 6
    return rf"(?<!\w[-./:_]){value}(?![-./:_]\w)" if is_short_number else re.escape(value)


def _without_repeated_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """Builds an object, and refuses a repeated key, since one of its values would go unseen."""
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key")
    return data


def _replaced(text: str, hits: list[Hit], learnt: dict[str, str]) -> str | None:
    """Applies the hits, if there are any, and adds the labelled values to `learnt`."""
    for hit in hits:
        value = text[hit.start : hit.end]
        # A plain word may be a password, but to replace it everywhere would garble the conversation.
        is_word = value.isalpha() and len(value) <= _LONGEST_WORD
        if hit.labelled and value != hit.new and len(value) > 3 and not is_word:
            learnt[value] = hit.new
    return splice(text, hits) if hits else None


def _each_text(value: Json, change: Callable[[str], str], *, is_data: bool) -> Json:
    """Changes each text, and each whole number in a call's data. Text that holds JSON stays valid JSON."""
    if isinstance(value, dict):
        return {
            key: item if _is_short_id(key, item) else _each_text(item, change, is_data=is_data or key in _CALL_DATA)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_each_text(item, change, is_data=is_data) for item in value]
    if not (isinstance(value, str) or (is_data and type(value) is int)) or (new := change(str(value))) == str(value):
        return value
    if isinstance(value, str) and value[0] in "{[":
        with suppress(ValueError, RecursionError):
            return change(json.dumps(_each_text(json.loads(value), change, is_data=True), ensure_ascii=False))
    return new


def _is_short_id(key: str, value: Json) -> bool:
    """Whether a field holds an id that could equal a PIN only by chance."""
    return (key == "task" or key.endswith("id")) and isinstance(value, str) and len(value) < 6


def _pieces(match: re.Match[str]) -> Iterator[re.Match[str]]:
    """Yields the value that a user's pattern found; or, if that holds other pseudonyms, the words between them."""
    group = 1 if match.re.groups and match[1] is not None else 0
    edge = r"[^\W_]" if _HIDDEN in match[group] else r"\S"
    return re.compile(rf"{edge}(?:[^\0]*{edge})?").finditer(match.string, *match.span(group))


def _form_of(shape: str | None) -> str:
    if shape is None:
        return "redacted-[a-z]{8}"
    form = "".join({"#": "[0-9]", "?": "[A-Z]"}.get(char) or re.escape(char) for char in shape)
    return rf"(?<![A-Za-z0-9]){form}(?![A-Za-z0-9])"


def _shaped(value: str, shape: str, draw: Draw) -> str:
    if not shape:
        return f"redacted-{draw(value, string.ascii_lowercase, 8)}"
    drawn = {"#": draw(value, string.digits, len(shape)), "?": draw(value, string.ascii_uppercase, len(shape))}
    return "".join(drawn[char][at] if char in drawn else char for at, char in enumerate(shape))


def _hide(view: str, hits: Iterable[Hit]) -> str:
    return splice(view, [hit._replace(new=_HIDDEN * (hit.end - hit.start)) for hit in hits])


def splice(text: str, hits: Iterable[Hit]) -> str:
    """Returns the text with each hit replaced. Of two that overlap, the first replaces both."""
    parts, done = [], 0
    for start, end, new, *_ in sorted(hits):
        if start >= done:
            parts += [text[done:start], new]
        done = max(done, end)
    return "".join(parts) + text[done:]
