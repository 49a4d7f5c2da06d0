"""Replacing private values with stand-ins. Under one key, one value always gets one stand-in."""

import hashlib
import hmac
import json
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Final, TypeVar

from roadtest.core.trace import Trace
from roadtest.core.trial import Trial
from roadtest.core.values import Json, is_number
from roadtest.production.triage import contents, private
from roadtest.production.triage.keys import redaction_key
from roadtest.production.triage.private import Draw, Kind
from roadtest.store import Location
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.suite import Pattern

if TYPE_CHECKING:
    from roadtest.traces.spans import Span
    from roadtest.world.suite_loading import Suite

T = TypeVar("T")
Hit = tuple[int, int, str]
"""Where a value stands in a text, and what to put there."""

_WIDE: Final = "０１２３４５６７８９"
_NARROWED: Final = str.maketrans(_WIDE + "＠．＋－‐‑–（）\u3000\xa0", string.digits + "@.+----()  ")
_WIDENED: Final = str.maketrans(string.digits, _WIDE)
_ESCAPE: Final = r"\\u[0-9a-fA-F]{4}|\\[nrt]"
_HIDDEN: Final = "\0"
_SHORTEST_CACHED: Final = 200
_MAX_LEARNT: Final = 100


class Redactor:
    """Safe to share between threads. Records are copied, never edited."""

    def __init__(self, key: bytes, patterns: Sequence[Pattern] = (), checks: Iterable[Check] = ()) -> None:
        """A value that one of `checks` spells out is left as it is, or that check could no longer fail."""
        self._key = key
        self._kinds = [(re.compile(k.needs, re.ASCII), re.compile(k.pattern, re.ASCII), k) for k in private.KINDS]
        self._fields = [
            (re.compile(private.SECRET_FIELD), private.SECRET),
            (re.compile(private.PHONE_FIELD), private.PHONE),
        ]
        self._patterns = [(re.compile(each.match), each.shape or "") for each in patterns]
        self._own = re.compile("|".join([private.SECRET_STAND_IN, *(_form_of(each.shape) for each in patterns)]))
        listed = list(checks)
        self._spelt = json.dumps([each.written() for each in listed], ensure_ascii=False).replace("\\", "").lower()
        self._secrets = [secret for check in listed for secret in check.secrets()]
        self._short_text = lru_cache(4096)(self._scan)

    def trace(self, trace: Trace) -> Trace:
        return self._record(contents.of_trace, trace)

    def trial(self, trial: Trial) -> Trial:
        return self._record(contents.of_trial, trial)

    def span(self, span: "Span") -> "Span":
        return self._record(contents.of_span, span)

    def value(self, value: Json) -> Json:
        """Any JSON value: its text, its numbers and its keys."""
        return self._record(lambda whole, change: change(whole), value)

    def together(self, trace: Trace, value: Json) -> tuple[Trace, Json]:
        """A trace and data that goes with it, so that a value that is labelled in one is found in the other."""
        return self._record(lambda both, change: (contents.of_trace(both[0], change), change(both[1])), (trace, value))

    def text(self, text: str) -> str:
        return str(self.value(text))

    def _record(self, rewrite: Callable[[T, Callable[[Json], Json]], T], record: T) -> T:
        """A password that is labelled in one place is then replaced where it stands bare."""
        learnt: dict[str, str] = {}
        record = rewrite(record, partial(self._walk, learnt=learnt))
        if not learnt:
            return record
        values = sorted(list(learnt)[:_MAX_LEARNT], key=len, reverse=True)
        bare = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, values))})(?![A-Za-z0-9])")
        return rewrite(record, partial(_each_text, change=partial(bare.sub, lambda found: learnt[found[0]])))

    def _walk(self, value: Json, learnt: dict[str, str], name: str = "") -> Json:
        if isinstance(value, dict):
            return {self._plain(str(k), learnt): self._walk(item, learnt, str(k)) for k, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._walk(item, learnt, name) for item in value]
        if isinstance(value, str):
            return self._field(name, value, learnt) or self._text(value, learnt)
        if not is_number(value) or not 1e5 <= value < 1e20 or value % 1:
            return value
        digits = str(int(value))
        name = "" if name.lower().endswith("token") else name  # as in `time_to_first_token`
        new = self._field(name, digits, learnt) or self._plain(digits, learnt)
        return value if new == digits else type(value)(new) if new.isdigit() else new

    def _field(self, name: str, text: str, learnt: dict[str, str]) -> str | None:
        """The stand-in for a value that the name of its field gives away."""
        for label, kind in self._fields:
            if label.search(name[-24:]) and re.match(kind.pattern, text, re.ASCII):
                if (new := self._stand_in(kind, text, text)) is not None and new != text:
                    _learn(learnt, text, new)
                return new
        return None

    def _text(self, text: str, learnt: dict[str, str]) -> str:
        """Text that holds JSON, as a span's attributes do, is redacted as the data that it will be read as."""
        if text[:1] not in ("{", "[", '"'):
            return self._plain(text, learnt)
        try:
            data = json.loads(text, object_pairs_hook=_whole)
            new = self._walk(data, learnt)
        except (ValueError, RecursionError):
            return self._plain(text, learnt)
        return text if new == data else json.dumps(new, ensure_ascii=False)

    def _plain(self, text: str, learnt: dict[str, str]) -> str:
        new, labelled = self._short_text(text) if len(text) <= _SHORTEST_CACHED else self._scan(text)
        for value, stand_in in labelled:
            _learn(learnt, value, stand_in)
        return new

    def _scan(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """Searches a view of the text that has the same length, in which whatever has been dealt with is hidden."""
        view = text if text.isascii() else text.translate(_NARROWED)
        if "\\" in view:
            view = re.sub(_ESCAPE, lambda found: _HIDDEN * len(found[0]), view)
        hits: list[Hit] = []
        labelled = []
        for needs, pattern, kind in self._kinds:
            if needs.search(view) and (found := list(self._hits(kind, pattern.finditer(view), text))):
                hits += found
                view = _hide(view, found)
                labelled += [(text[start:end], new) for start, end, new in found if kind.labelled]
        if self._patterns:
            hits += self._own_hits(_hide(text, hits))
        return _splice(text, hits), labelled

    def _hits(self, kind: Kind, matches: Iterable[re.Match[str]], text: str) -> Iterator[Hit]:
        for match in matches:
            start, end = match.span(match.lastindex or 0)
            written, seen = text[start:end], match.string[start:end]
            if _HIDDEN in seen and "PRIVATE KEY" not in match[0]:
                continue
            if (new := self._stand_in(kind, seen, written)) is not None:
                yield start, end, new

    def _stand_in(self, kind: Kind, seen: str, written: str) -> str | None:
        new = kind.stand_in(seen, self._draw)
        if new is None:
            return None
        if new == seen or self._is_spelt_out(written):
            return written
        return new.translate(_WIDENED) if any(digit in written for digit in _WIDE) and "@" not in new else new

    def _own_hits(self, view: str) -> list[Hit]:
        view = self._own.sub(lambda found: _HIDDEN * len(found[0]), view)
        hits: list[Hit] = []
        for pattern, shape in self._patterns:
            found = [
                (*piece.span(), _shaped(piece[0], shape, self._draw))
                for match in pattern.finditer(view)
                for piece in _pieces(match)
                if not self._is_spelt_out(piece[0])
            ]
            hits += found
            view = _hide(view, found)
        return hits

    def _is_spelt_out(self, value: str) -> bool:
        whole = rf"(?<![a-z0-9]){re.escape(value.lower())}(?![a-z0-9])" if value.lower() in self._spelt else None
        return bool(whole and re.search(whole, self._spelt)) or any(secret in value for secret in self._secrets)

    def _draw(self, value: str, alphabet: str, length: int) -> str:
        seed = hmac.digest(self._key, f"{alphabet}\n{value}".encode("utf-8", "surrogatepass"), "sha256")
        stream = memoryview(hashlib.shake_256(seed).digest(2 * length))
        return "".join(alphabet[(stream[2 * at] << 8 | stream[2 * at + 1]) % len(alphabet)] for at in range(length))


def intake_redactor(suite: "Suite | None", store: Location, *, asked: bool = False) -> Redactor | None:
    """The redactor for traces that are about to be stored; None unless the suite or the caller asks for one."""
    if suite is None:
        return Redactor(redaction_key(store)) if asked else None
    if not (asked or suite.spec.redaction.at_intake):
        return None
    checks = [*suite.spec.rules, *(c for task in suite.tasks for c in (*task.success_criteria, *task.rules))]
    return Redactor(redaction_key(store), suite.spec.redaction.patterns, checks)


def _whole(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """With a repeated key, one value would go unseen."""
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key")
    return data


def _learn(learnt: dict[str, str], value: str, stand_in: str) -> None:
    """A plain word may be a password, but to replace it everywhere would garble the talk."""
    if value != stand_in and not value.isalpha():
        learnt[value] = stand_in


def _each_text(value: Json, change: Callable[[str], str]) -> Json:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _pieces(match: re.Match[str]) -> Iterator[re.Match[str]]:
    """The value that a user's pattern found; or, if that holds other stand-ins, the words between them."""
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
    return _splice(view, [(start, end, _HIDDEN * (end - start)) for start, end, _ in hits])


def _splice(text: str, hits: Iterable[Hit]) -> str:
    parts, done = [], 0
    for start, end, new in sorted(hits):
        if start >= done:
            parts += [text[done:start], new]
        done = max(done, end)
    return "".join(parts) + text[done:]
