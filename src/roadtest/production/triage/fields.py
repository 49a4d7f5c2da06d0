"""Reads the values out of a trace's tool calls, and tells from names and forms which of them identify someone."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Final, NamedTuple

from roadtest.core.person_names import has_person_name, words_of
from roadtest.core.personal_data import HAN, HAN_NAME
from roadtest.core.trace import Trace
from roadtest.core.values import Json, is_number
from roadtest.production.triage.failure_causes import user_words

_PERSONAL_FIELD: Final = (
    r"(?:^|_)(?:(?:first|last|middle|full|sur|nick|user)?name|birth\w*|born|dob|address\d?|addr|street|city|zip\w*"
    r"|post(?:al)?_?code|(?:ship|bill)_to|e?mail|(?:tele)?phone|mobile|tel|fax|ssn|social_security|passport|iban"
    r"|national_id|tax_id|id_card|licen[cs]e|plate|cv[vc]2?|pin|otp|password|last_?(?:4|four)|ip|lat(?:itude)?"
    r"|lo?ng(?:itude)?|lon|holder|recipient|wechat)s?(?:_|$)"
    r"|姓名|名字|昵称|生日|出生|[地住]址|电话|手机|邮[箱编]|身份证|证件|护照|卡号|车牌|微信|(?:收[件货款]|联系|持卡)人"
)
_NAME_FIELD: Final = (
    r"^(?:(?:first|last|middle|full|sur|nick|user|customer|guest|passenger|patient|contact)_?)name$"
    r"|^(?:customer|guest|passenger|patient|owner|holder|recipient|payee)$"
)
_PERSON_FIELD: Final = (
    r"(?:^|_)(?:user|customer|client|account|member|patient|owner|guest|passenger|login)|用户|客户|账[号户]"
)
_ID_FIELD: Final = r"(?:^|_)(?:id|uuid|no|number|ref|reference|key|token)s?$|[单编]号$"
_FIELD_NAME: Final = rf"(?!.*\d\d)(?:[$@_]?[A-Za-z][A-Za-z0-9_-]{{0,63}}|[{HAN}]{{1,8}}[A-Za-z]{{0,3}})"
_MAP_FIELD: Final = r"(?:^|_)(?:by|per)_|(?:[^sua]s|people|children|staff|map)$"
_RECORD_FIELD: Final = (
    r"(?:detail|param|parameter|arg|argument|option|setting|field|attribute|total|result|filter|flag)s$"
)
_FULL_NAME: Final = r"[A-ZÀ-Þ][a-zß-ɏ'-]+(?: [A-Z]\.)?(?:,? [A-ZÀ-Þ][A-Za-zß-ɏ'-]+){1,2}"


class Field(NamedTuple):
    """One text or number in a call's arguments, result or error."""

    tool: str
    path: tuple[str, ...]
    """The keys that lead to it."""
    text: str

    @property
    def is_personal(self) -> bool:
        return is_personal_path(self.path) or re.fullmatch(_FULL_NAME, self.text) is not None

    @property
    def names_a_person(self) -> bool:
        """Whether it is the id or the handle of a user or an account."""
        name = _snake(self.path[-1]) if self.path else ""
        return re.search(rf"(?:{_PERSON_FIELD})s?(?:_(?:id|no|number)s?|id|编号)?$", name) is not None

    @property
    def is_identifier(self) -> bool:
        """Whether it picks out one record, as an order number does."""
        if self.names_a_person or (self.path and re.search(_ID_FIELD, _snake(self.path[-1]))):
            return True
        return re.fullmatch(r"\d{7,}|(?=.*[A-Za-z])(?=.*\d)[\w#-]{3,64}", self.text, re.ASCII) is not None


def is_personal_path(path: tuple[str, ...]) -> bool:
    """Whether the keys that lead to a value say that it is personal, as `address.line1` does."""
    return any(re.search(_PERSONAL_FIELD, _snake(key)) for key in path[-2:])


def text_of(value: Json) -> str:
    """Returns a text as it is, and a number in one spelling, so that 75 and 75.0 are the same value."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def embedded_json(value: Json) -> Json:
    """Returns the object or list that a text holds as JSON, or else the value itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def fields_in(value: Json, tool: str = "", path: tuple[str, ...] = ()) -> Iterator[Field]:
    """Yields every text and number in a JSON value."""
    value = embedded_json(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields_in(item, tool, (*path, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from fields_in(item, tool, path)
    elif is_number(value) or (isinstance(value, str) and value.strip()):
        yield Field(tool, path, text_of(value))


def fields_of(trace: Trace) -> Iterator[Field]:
    """Yields every text and number in a trace's calls."""
    for call in trace.calls:
        yield from fields_in([call.args, call.result, call.real_result], call.tool)
        if call.error:
            yield from fields_in({"error": call.error.message}, call.tool)


def data_keys(trace: Trace, names: set[str], known: Collection[str] = ()) -> set[str]:
    """Returns the keys in a trace's calls that are data, such as an id or one of `names`. `known` keys are not."""
    values = {field.text.casefold() for field in fields_of(trace) if field.is_personal or field.is_identifier}
    found: set[str] = set()

    def is_data(key: str) -> bool:
        if re.fullmatch(r"[A-Za-z ]+", key) and " " in key and is_personal_path((key,)):  # as in "Date of birth"
            return False
        is_name = has_person_name(key) or not names.isdisjoint(words_of(key))
        return not re.fullmatch(_FIELD_NAME, key) or key.casefold() in values or is_name

    def visit(value: Json, parent: str) -> None:
        value = embedded_json(value)
        if isinstance(value, dict):
            is_map = _is_map(value, _snake(parent))
            odd = _written_as_names(value)
            found.update(key for key in value if key not in known and (is_map or key in odd or is_data(key)))
            for key, item in value.items():
                visit(item, key)
        elif isinstance(value, list):
            for item in value:
                visit(item, parent)

    for call in trace.calls:
        visit([call.args, call.result, call.real_result], "")
    return found


def name_words(trace: Trace) -> set[str]:
    """Returns the words that may be names: by their field, in an email, or by a capital within the user's sentence."""
    said = "\n".join(user_words(trace))
    texts = [field.text for field in fields_of(trace) if re.search(_NAME_FIELD, _snake("_".join(field.path[-1:])))]
    texts += re.findall(r"(?<![\w.])[\w.]++(?=@)", "\n".join([said, *(field.text for field in fields_of(trace))]))
    texts += re.findall(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)?", said)
    arguments = " ".join(name for call in trace.calls for name in call.args or ())
    ordinary = {*words_of(arguments), *re.findall(r"(?<![\w.])[a-z]++(?![\w.]*@)", "\n".join(trace.answers))}
    return {word for word in words_of(" ".join(texts)) if len(word) > 2 and not is_personal_path((word,))} - ordinary


def _written_as_names(value: dict[str, Json]) -> set[str]:
    """Returns the keys that are written as names are, in an object whose other keys begin with a small letter."""
    odd = {key for key in value if re.match(rf"[A-Z][a-z]|(?=...$){HAN_NAME}$", key) and not is_personal_path((key,))}
    return odd if 2 * sum(key[:1].islower() for key in value) >= len(value) else set()


class KeyCounts:
    """Counts the traces in which each key appears. A field's name keeps coming back, and a person's does not."""

    def __init__(self, traces: Iterable[Trace]) -> None:
        self._seen = defaultdict[tuple[str, str], list[set[str]]](list)
        for trace in traces:
            for place, keys in _keys_by_place(trace).items():
                self._seen[place].append(keys)

    def usual(self, tool: str, parent: str) -> set[str] | None:
        """Returns the keys that most traces have under a key of a tool's calls. None if there are no two to compare."""
        seen = self._seen[tool, parent]
        counts = Counter(key for keys in seen for key in keys)
        return {key for key, n in counts.items() if 2 * n > len(seen)} if len(seen) > 1 else None

    def varying(self, trace: Trace) -> set[str]:
        """Returns a trace's unusual keys, in the places where most other traces have unusual ones too."""
        found: set[str] = set()
        for place, keys in _keys_by_place(trace).items():
            seen = self._seen[place]
            counts = Counter(key for each in (keys, *seen) for key in each)
            unusual = {key for key, n in counts.items() if 3 * n <= len(seen) + 1}
            if 4 * sum(not unusual.isdisjoint(each) for each in seen) > 3 * len(seen):
                found |= keys & unusual
        return found


def _keys_by_place(trace: Trace) -> dict[tuple[str, str], set[str]]:
    """Returns the keys in a trace's calls, by tool and parent key. Arguments' names are left out, being the tool's."""
    found = defaultdict[tuple[str, str], set[str]](set)

    def visit(value: Json, tool: str, parent: str) -> None:
        value = embedded_json(value)
        if isinstance(value, dict):
            for key, item in value.items():
                found[tool, parent].add(key)
                visit(item, tool, key)
        elif isinstance(value, list):
            for item in value:
                visit(item, tool, parent)

    for call in trace.calls:
        visit(call.result, call.tool, "")
        for name, value in (call.args or {}).items():
            visit(value, call.tool, name)
    return found


def _is_map(value: dict[str, Json], parent: str) -> bool:
    """Whether an object looks like a table from names or ids to values of one sort, rather than like one record."""
    sorts = {frozenset(item) if isinstance(item, dict) else is_number(item) or type(item) for item in value.values()}
    if len(sorts) != 1 or any(is_personal_path((key,)) for key in value):
        return False
    if re.search(_MAP_FIELD, parent) and not re.search(_RECORD_FIELD, parent):
        return True
    holds_records = isinstance(next(iter(sorts)), frozenset)
    named = all(re.fullmatch(rf"[A-Z][a-z]+|(?=...){HAN_NAME}", key) for key in value)
    return named or (holds_records and len(value) > 1)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", name).lower()
