"""Decides which of a trace's values a promoted task may hold, and replaces all the others.

The first of these that applies to a value decides:

1. It stays if it is a truth value, is one of a schema's choices, or a rule of the suite spells it out.
2. It gets a pseudonym, the same wherever it appears, if it is personal.
3. It stays if the suite's own files hold it, a check tests it, the user asks to keep it, or the failure needs it.
4. Otherwise it gets a synthetic value of the same type and shape.
"""

import json
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Final

from msgspec.structs import replace

from roadtest.core.person_names import has_person_name, words_of
from roadtest.core.personal_data import DATE, HAN, date_parts, synthetic_text
from roadtest.core.private_values import with_digits
from roadtest.core.redaction import Hit, Pseudonymizer
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ModelStep, Step, StepError, ToolStep, Trace
from roadtest.core.values import Json, is_number
from roadtest.production.triage.error_codes import allowed_code
from roadtest.production.triage.failure_causes import ran_here, user_words
from roadtest.production.triage.fields import (
    Field,
    data_keys,
    embedded_json,
    fields_in,
    fields_of,
    is_personal_path,
    text_of,
)
from roadtest.suite.spec.checks import Check

Table = dict[str, str]
"""Each value's text, and the text that replaces it."""

_TRUTH_VALUES: Final = (
    r"(?i)true|false|yes|no|ok|okay|success|successful|succeeded|done|error|failed|failure|none|null|0|-?1"
    r"|是|否|成功|失败"
)
_COMMON_WORDS: Final = r"(?i)the|and|for|of|to|in|on|at|is|it|my|me|not|new|street|road|avenue"
_PUBLIC_DOMAINS: Final = r"(?:example|gmail|outlook|hotmail|yahoo|icloud|qq|163|126)\.(?:com|org|net)"
_NUMBER: Final = r"-?(?:0|[1-9]\d{0,15})(?:\.\d{1,12})?"
_NUMBER_IN_TEXT: Final = r"(?<![A-Za-z0-9.])(?:\d{1,3}(?:,\d{3})+|0|[1-9]\d*)(?:\.\d+)?(?!\.?\d|st\b|nd\b|rd\b|th\b)"
_MAX_DRAWS: Final = 50
_SETTINGS: Final = frozenset(
    {"tool", "safety", "match", "parameters", "budget", "max_steps", "clock", "python", "tier"}
)
"""The keys of a task under which there is no data."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AllowList:
    """What the suite and the user give as reasons to keep a value."""

    checks: Sequence[Check]
    tools: Mapping[str, ToolInfo]
    fixture: Json
    own_task: Json
    """The task that the trial had, if any."""
    fields: Collection[str]
    """The fields and tools whose values the user asked to keep."""
    is_fixed: Callable[[str], bool]
    """Whether a value must stay even if it is personal, because the suite has it in a form that cannot be changed."""


class Anonymizer:
    """Sorts the values of one trace, and makes copies of the trace and of the suite's data with them replaced."""

    def __init__(
        self, trace: Trace, allowed: AllowList, finder: Pseudonymizer, varying_keys: set[str], names: set[str]
    ) -> None:
        """`varying_keys` are keys that other traces show to be data. `names` are words that may name a person."""
        self._trace, self._allowed, self._finder = trace, allowed, finder
        self._clock = trace.clock or trace.started_at
        self._find = cache(self._personal_hits)
        self._suite_text = repr([allowed.own_task, allowed.fixture, [check.written() for check in allowed.checks]])
        self._suite_text = self._suite_text.replace("\\", "").lower()
        self._personal: Table = {}
        self._kept = _literals(allowed.checks)
        self._identifiers: Table = {}
        self._others: set[str] = set()
        declared = _declared_names(allowed)
        self._tool_words = {
            word for tool in (*allowed.tools, *(c.tool for c in trace.calls)) for word in (tool, *tool.split("_"))
        }
        self._known_words = set(words_of(" ".join([self._suite_text, *declared, *self._tool_words])))
        said = [*user_words(trace), *trace.answers, *(each.text for each in fields_of(trace))]
        cued = [text[hit.start : hit.end] for text in said for hit in self._find(text) if hit.kind == "name"]
        names = {*names, *words_of(" ".join(cued))} - self._known_words
        self._keys = data_keys(trace, names, declared) | (varying_keys - declared)
        for word in sorted(names.intersection(words_of(" ".join(self._keys)))):  # the messages may have it too
            self._add_personal(word.title(), self._synthetic(word.title()))
        self._sort_values()

    def optional(self, *, identifiers: bool) -> list[str]:
        """Returns the values that are replaced, but could stay if the failure needs them."""
        return sorted(self._others | (self._identifiers.keys() if identifiers else set()))

    def table(self, needed: Collection[str]) -> Table:
        """Returns what replaces each value of the trace, if the `needed` ones stay."""
        kept = {*self._kept, *needed}
        identifying = {old: new for old, new in self._identifiers.items() if old not in needed} | self._personal
        others = self._others - kept
        numbers = _synthetic_numbers(others, kept, self._finder)
        dates = {old: new for old in others if (new := self._shifted_date(old))}
        known = {old: old for old in kept if _is_word(old)} | numbers | dates | identifying
        table = {old: self._rewrite(old, {} if _is_word(old) else known, self._synthetic) for old in others}
        return table | {old: self._rewrite(old, identifying) for old in kept} | known

    def trace(self, table: Table) -> Trace:
        """Returns the trace with every value in its calls replaced, and with those values replaced in its messages."""
        in_words = {old: new for old, new in table.items() if self._is_replaced_in_words(old, new)}

        def words(text: str) -> str:
            return self._rewrite(text, in_words)

        def step(old: Step) -> Step:
            if not isinstance(old, ToolStep | ModelStep):
                return replace(old, content=words(old.content))
            old = replace(old, error=old.error and self._error(old.error, table))
            if isinstance(old, ModelStep):
                return old
            changed = {name: self._data(getattr(old, name), table) for name in ("args", "result", "real_result")}
            return replace(old, **changed)

        old = self._trace
        return replace(old, steps=[step(each) for each in old.steps], output=old.output and words(old.output))

    def suite_data(self, value: Json, table: Table | None = None, *, by_field: bool = False) -> Json:
        """Returns data of the suite with the trace's personal values replaced, and its identifiers if `table` is given.

        With `by_field`, the values of all personal fields are replaced too.
        """
        known = {old: new for old, new in (table or {}).items() if old in self._identifiers} | self._personal

        def visit(item: Json, path: tuple[str, ...]) -> Json:
            if isinstance(item, dict):
                return {key_of(key): visit(each, (*path, key)) for key, each in item.items()}
            if isinstance(item, list):
                return [visit(each, path) for each in item]
            if not (isinstance(item, str) or is_number(item)) or (table and _SETTINGS.intersection(path)):
                return item
            old = text_of(item)
            if by_field and old not in known and is_personal_path(path) and not self._must_stay(old):
                return _typed_like(item, self._pseudonym(old))
            if isinstance(item, str):
                return known.get(old) or _splice(old, _occurrences(old, known))
            return _typed_like(item, known.get(old, old)) if len(old) > 2 else item

        def key_of(key: str) -> str:
            return key if re.fullmatch("[a-z_]+", key) and key not in self._keys else str(visit(key, ()))

        return visit(value, ())

    def text(self, text: str) -> str:
        """Returns text that did not come from the trace, with the personal data that can be found in it replaced."""
        return self._rewrite(text, self._personal)

    def free_text(self, table: Table) -> list[str]:
        """Returns the sentences in the trace's calls that stay, and so need a person's review."""
        sentences = (old for old in table if not _is_word(old) and old not in self._personal)
        return sorted(table[old] for old in sentences if table[old] == self.text(old))

    def _error(self, error: StepError, table: Table) -> StepError:
        trusted = "error" in self._allowed.fields or ran_here(self._trace)
        code = allowed_code(
            error.code, lambda word: word in self._known_words or (trusted and not has_person_name(word))
        )
        return replace(error, code=code, message=" ".join(table[each.text] for each in fields_in(error.message)))

    def _sort_values(self) -> None:
        allowed = self._allowed
        fields = [*fields_of(self._trace), *(Field("", ("id",), key) for key in sorted(self._keys))]
        choices = {each for tool in allowed.tools.values() for each in _choices(tool.parameters)}
        fields = [each for each in fields if not (each.text in choices or self._must_stay(each.text))]
        own = list(fields_in(allowed.own_task))
        prose = [*user_words(self._trace), *self._trace.answers, *(each.text for each in (*fields, *own))]
        for each in (*fields, *(each for each in own if _is_data_of_task(each))):
            if each.is_personal and not self._must_stay(each.text):
                self._add_personal(each.text, self._pseudonym(each.text))
        birth_dates = [date_parts(old) for old in self._personal if re.fullmatch(DATE, old)]
        for text in prose:
            for found in re.finditer(DATE, text) if birth_dates else ():
                if date_parts(found[0]) in birth_dates:
                    self._add_personal(found[0], self._synthetic(found[0]))
            for hit in self._find(text):
                if not allowed.is_fixed(old := text[hit.start : hit.end]):
                    self._add_personal(old, hit.new)
        in_fixture = {text for each in fields_in(allowed.fixture) for text in (*each.path, each.text)}
        taken = {each.text for each in fields}
        tested = _tested_fields(allowed.checks)
        own_text = json.dumps(allowed.own_task, ensure_ascii=False)
        for each in fields:
            old, name = each.text, each.path[-1] if each.path else ""
            if old in self._personal:
                continue
            if (
                old in in_fixture
                or (old in own_text and _occurrences(own_text, {old: old}))
                or (not {each.tool, *each.path}.isdisjoint(allowed.fields) and not each.names_a_person)
            ):
                self._kept.add(old)
            elif each.is_identifier and _is_word(old):
                if old not in self._identifiers:  # two ids must not become one, or a `same:` rule would hold
                    drawn = (self._synthetic_id(each, salt) for salt in range(_MAX_DRAWS))
                    self._identifiers[old] = next((new for new in drawn if new not in taken), f"id{len(taken)}")
                    taken.add(self._identifiers[old])
            elif (each.tool, name) in tested and _is_word(old):
                self._kept.add(old)
            else:
                self._others.add(old)
        self._kept |= choices | {each.text for each in fields_of(self._trace) if self._must_stay(each.text)}
        self._others -= {*self._kept, *self._identifiers}

    def _must_stay(self, text: str) -> bool:
        return re.fullmatch(_TRUTH_VALUES, text) is not None or self._allowed.is_fixed(text)

    def _add_personal(self, old: str, new: str) -> None:
        """Records a personal value, and its parts, since "Jane Doe" may later be just "Jane"."""
        self._personal.setdefault(old, new)
        if "@" in old or old == new or re.fullmatch(DATE, old):
            return
        parts = re.findall(rf"[^\W\d_{HAN}]{{2,}}", old) if " " in old else []
        parts += re.findall(rf"[{HAN}]{{2,}}?[省市区县镇村路街]", old)
        for part in parts:
            if not (re.fullmatch(_COMMON_WORDS, part) or part.lower() in self._tool_words or self._must_stay(part)):
                self._personal.setdefault(part, self._synthetic(part))
        if re.fullmatch(f"[{HAN}]{{3}}", old):
            self._personal.setdefault(old[1:], new[1:])

    def _personal_hits(self, text: str) -> list[Hit]:
        """Finds personal data. An email's domain is replaced too, unless it is a public one or the suite has it."""
        hits = []
        for hit in self._finder.find(text):
            local, _, domain = hit.new.partition("@")
            name, dot, ending = domain.rpartition(".")
            in_suite = any(len(label) > 3 and label in self._suite_text for label in (domain.lower(), name.lower()))
            if hit.kind != "email" or in_suite or re.fullmatch(_PUBLIC_DOMAINS, domain, re.IGNORECASE):
                hits.append(hit)
            else:
                hits.append(hit._replace(new=f"{local}@{self._synthetic(name.lower())}{dot}{ending}"))
        return hits

    def _pseudonym(self, text: str) -> str:
        return self._synthetic(text) if re.fullmatch(DATE, text) else self._rewrite(text, {}, self._synthetic)

    def _synthetic(self, text: str) -> str:
        return synthetic_text(text, self._finder.draw)

    def _synthetic_id(self, field: Field, salt: int) -> str:
        """Returns an id of the same form. A prefix such as `ORD-` stays, since agents look for it."""
        old = field.text

        def draw(value: str, alphabet: str, length: int) -> str:
            return self._finder.draw(value + "#" * salt, alphabet, length)

        if re.fullmatch(r"(?=.*[a-f])[0-9a-f-]{16,}", old):
            digits = iter(draw(old, "0123456789abcdef", len(old)))
            return "".join(char if char == "-" else next(digits) for char in old)
        form = r"[A-Z](?=-?\d)" if field.names_a_person else r"#?[A-Z]{1,3}(?=[-_]?\d)|[a-z]{2,3}[-_](?=[A-Z\d])"
        prefix = found[0] if (found := re.match(form, old)) else ""
        return prefix + synthetic_text(old[len(prefix) :], draw)

    def _shifted_date(self, text: str) -> str | None:
        """Moves an ISO date or time a few days away from the clock, so that all keep their order."""
        if found := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?:([T ])(\d\d:\d\d(?::\d\d)?)(.{0,16}))?", text):
            with suppress(ValueError, OverflowError):
                number = int(self._finder.draw("dates", string.digits, 6))
                shift = timedelta(days=1 + number % 3, seconds=number % 3600 if found[3] else 0)
                moment = datetime.fromisoformat(f"{found[1]}T{found[3] or '12:00'}")
                moment += shift if self._clock and found[1] > self._clock[:10] else -shift
                time = f"{found[2]}{moment.time().isoformat()[: len(found[3])]}{found[4]}" if found[3] else ""
                return moment.date().isoformat() + time
        return None

    def _is_replaced_in_words(self, old: str, new: str) -> bool:
        if old in self._personal or old in self._identifiers:
            return True
        if old == new or old.lower() in self._tool_words or re.fullmatch(_COMMON_WORDS, old):
            return False
        # An argument that repeats most of a message, such as a search query, is the user's own words.
        is_argument = any(old in (call.args or {}).values() for call in self._trace.calls)
        return not (is_argument and any(old in said and 2 * len(old) > len(said) for said in user_words(self._trace)))

    def _rewrite(self, text: str, table: Table, rest: Callable[[str], str] = str) -> str:
        """Replaces the table's values and the personal data in a text, and passes what lies between through `rest`."""
        return _splice(text, [*_occurrences(text, table), *self._find(text)], rest)

    def _data(self, value: Json, table: Table) -> Json:
        if (inner := embedded_json(value)) is not value:
            return json.dumps(self._data(inner, table), ensure_ascii=False)
        if isinstance(value, dict):
            return {table.get(k, k) if k in self._keys else k: self._data(item, table) for k, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._data(item, table) for item in value]
        if is_number(value) or (isinstance(value, str) and value.strip()):
            return _typed_like(value, table[text_of(value)])
        return value


def _is_word(text: str) -> bool:
    """Whether a text is one word, number or code, and so not free text."""
    return re.fullmatch(rf"[!-~]{{1,64}}|[{HAN}]{{1,4}}|[^\s{HAN}]{{1,24}}", text) is not None


def _is_data_of_task(field: Field) -> bool:
    in_data = {"state", "args", "result", "returns", "metadata", "facts"}.intersection(field.path)
    return bool(in_data) and "parameters" not in field.path and "matches" not in field.path


def _literals(checks: Iterable[Check]) -> set[str]:
    """Returns the values that the checks spell out, and the words in them."""
    found = {each.text for check in checks for each in fields_in(check.written()) if each.path != ("name",)}
    words = {word for text in found for word in re.findall(r"[^\W_]{2,}|\d", re.sub(r"\\[a-zA-Z]", " ", text))}
    return found | words


def _tested_fields(checks: Iterable[Check]) -> set[tuple[str, str]]:
    """Returns each tool and key that a check has a matcher for. A bare result has the key ``""``."""
    tested = set()
    for mention in (mention for check in checks for mention in check.mentions()):
        for each in fields_in([mention.call.args, mention.call.result]):
            tested |= {(mention.tool, key) for key in ("", *each.path)}
    return tested


def _declared_names(allowed: AllowList) -> set[str]:
    """Returns the keys that the suite uses as the names of fields."""
    schemas = [tool.parameters for tool in allowed.tools.values()]
    names = {name for check in allowed.checks for each in check.mentions() for name in each.argument_names}
    names |= {key for _, key in _tested_fields(allowed.checks)}
    return names | {key for each in fields_in(schemas) for key in each.path}


def _choices(schema: Json) -> Iterator[str]:
    return (each.text for each in fields_in(schema) if each.path[-1:] in (("enum",), ("const",)))


def _synthetic_numbers(replaced: Iterable[str], kept: Iterable[str], finder: Pseudonymizer) -> Table:
    """Returns another number, of as many digits, for each number. Where there is room, all keep their order."""
    numbers = {text: Decimal(text) for text in replaced if re.fullmatch(_NUMBER, text)}
    fixed = {Decimal(text) for text in kept if re.fullmatch(_NUMBER, text)}
    order = sorted({*numbers.values(), *fixed})
    places = {number: at for at, number in enumerate(order)}
    chosen = {number: number for number in fixed}
    table = {}
    for text in sorted(numbers, key=lambda text: (numbers[text], len(text))):
        number = numbers[text]
        whole, _, decimals = text.lstrip("-").partition(".")
        if number not in chosen:
            unit, at = Decimal(1).scaleb(-len(decimals)), places[number]
            bounds = (unit, 1 - unit) if whole == "0" else (10 ** (len(whole) - 1), 10 ** len(whole) - unit)
            low, high = sorted(int(bound / unit) * (-1 if number < 0 else 1) for bound in bounds)
            above = max(low, int(chosen[order[at - 1]] / unit) + 1) if at else low
            below = min(high, int(order[at + 1] / unit) - 1) if at + 1 < len(order) else high
            low, high = (above, below) if above < below else (low, high)
            drawn = low + int(finder.draw(text, string.digits, 30)) % (high - low)
            chosen[number] = (drawn + (drawn >= number / unit)) * unit
        table[text] = f"{chosen[number]:.{len(decimals)}f}"
    return table


def _typed_like(old: Json, new: str) -> Json:
    """Returns `new` as a number if `old` is one."""
    if isinstance(old, str):
        return new
    if new == text_of(old):
        return old
    try:
        return type(old)(new)
    except ValueError:  # as for 1e-07, whose letter was replaced too
        return type(old)(re.sub(r"\D", "", new) or 0)


def _occurrences(text: str, table: Table) -> list[Hit]:
    """Finds the table's values in a text, in any case, and long numbers in any layout."""
    lowered, digits = text.lower(), re.sub(r"\D", "", text)
    hits = []
    for old, new in table.items():
        bare = re.sub(r"[ ()+.-]", "", old) if len(digits) >= 7 else ""
        if len(bare) >= 7 and bare.isdigit() and bare[-10:] in digits and not re.fullmatch(r"-?\d+\.\d+", old):
            number, ending = bare[-10:], re.sub(r"\D", "", new)
            head = "".join(f"(?:{digit}[ ().-]{{0,2}})?" for digit in bare[:-10])
            for found in re.finditer(rf"(?<!\d){head}{'[ ()./-]{0,2}'.join(number)}(?!\d)", text):
                hits.append(Hit(*found.span(), with_digits(found[0], ending)))
        if len(old) > 1 and old.lower() in lowered and not re.fullmatch(_NUMBER, old):
            before = r"(?<![A-Za-z0-9_])" if old[0].isascii() else ""
            after = r"(?![A-Za-z0-9_])" if old[-1].isascii() else ""
            for found in re.finditer(before + re.escape(old) + after, text, re.IGNORECASE if len(old) > 2 else 0):
                hits.append(Hit(*found.span(), _cased_like(found[0], old, new)))
    for found in re.finditer(_NUMBER_IN_TEXT, text) if digits else ():
        old = found[0].replace(",", "")
        short = old.rstrip("0").rstrip(".") if "." in old else old
        if spelling := next((each for each in (old, short, f"{short}.00", f"-{old}") if each in table), None):
            hits.append(Hit(*found.span(), found[0] if table[spelling] == spelling else table[spelling].lstrip("-")))
    return hits


def _cased_like(written: str, old: str, new: str) -> str:
    if written == old or new == old:
        return written if new == old else new
    return new.upper() if written.isupper() else new.lower() if written.islower() else new.title()


def _splice(text: str, hits: list[Hit], rest: Callable[[str], str] = str) -> str:
    """Applies the hits. Of two that overlap, the earlier and then the longer replaces both."""
    parts, done = [], 0
    for hit in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        if hit.start >= done:
            parts += [rest(text[done : hit.start]), hit.new]
        done = max(done, hit.end)
    return "".join(parts) + rest(text[done:])
