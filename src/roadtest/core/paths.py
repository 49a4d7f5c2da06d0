"""Paths into a JSON value, written as dotted keys or as JMESPath."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from roadtest.core.diff import Key, dotted
from roadtest.core.errors import Unevaluable, suggest
from roadtest.core.text import Text
from roadtest.core.values import MISSING, Json

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_STEP = rf"\[(?P<index>-?[0-9]+|\*)\]|\[?(?P<quoted>{_QUOTED})\]?(?=[.\[]|$)|(?P<key>[^.\[]+)"
_JMESPATH = r"^\s*[A-Za-z_]\w*\(|\(@|`|\s\||\|[\s|\[]|\[(?!-?[0-9]+\]|\])[^\"]|\[\]|(?:^|[.(])[*{]"
_JMESPATH_TOKEN = (
    rf"(?P<compare>[=!<>]=|[<>])\s*(?:(?P<literal>-?[0-9]+(?:\.[0-9]+)?|true|false|null)\b|(?P<text>{_QUOTED}))"
    rf"|{_QUOTED}|'(?:[^'\\]|\\.)*'|`[^`]*`|\[[-0-9:\s]+\]|(?P<word>[^\s.\[\](){{}},|&!=<>*?@:'\"`]+)"
)


class Path(Struct, frozen=True):
    """A parsed path."""

    text: str
    keys: tuple[Key, ...] | None
    """The steps of a dotted path. None for a JMESPath expression."""
    compiled: Any = None
    compares_fields: bool = False

    def field_names(self) -> set[str]:
        """The keys that a JMESPath expression names."""
        return {node["value"] for node in _nodes(self.compiled.parsed) if node["type"] == "field"}

    def get(self, value: Json) -> Json:
        """The value at this path, or MISSING. Raises `Unevaluable` if JMESPath meets a value of the wrong type."""
        if self.keys is not None:
            return _follow(value, self.keys)
        try:
            found = (
                _search_checking_fields(self.compiled, value) if self.compares_fields else self.compiled.search(value)
            )
        except (ValueError, TypeError) as error:
            if getattr(error, "current_value", MISSING) is None:  # a function was applied to a missing value
                return MISSING
            cause = str(error)[:200]
            raise Unevaluable(Text(f"{self.text} cannot be read: {cause}", f"无法读取 {self.text}：{cause}")) from None
        return MISSING if found is None else found


@lru_cache(maxsize=4096)
def parse_path(text: str) -> Path:
    """Parses a path. Raises ValueError with the cause if it is invalid."""
    if _is_jmespath(text):
        compiled = _compile(text)
        return Path(text, None, compiled, any(map(_bare_word, _nodes(compiled.parsed))))
    return Path(text, tuple(key for key in _keys(text) if key is not None))


def _is_jmespath(text: str) -> bool:
    return re.search(_JMESPATH, re.sub(_QUOTED, '""', text)) is not None


def _keys(text: str) -> Iterator[Key | None]:
    """Yields the steps of a dotted path. None stands for a wildcard."""
    position = 0
    while True:
        step = re.compile(_STEP).match(text, position)
        if step is None:
            raise ValueError(
                f"{text!r} is not a path such as orders.A1.status or refunds[0]: a key is empty or unclosed"
            )
        if step["quoted"]:
            yield json.loads(step["quoted"])
        elif "*" in (step["index"], step["key"]):
            yield None
        else:
            yield int(step["index"]) if step["index"] else step["key"]
        if step.end() == len(text):
            return
        position = step.end() + (text[step.end()] == ".")


def _follow(value: Json, keys: tuple[Key, ...]) -> Json:
    """Looks up a dotted path. A key may contain dots, so if one step finds nothing, steps are tried joined."""
    if not keys:
        return value
    if isinstance(value, list):
        index = _index(keys[0], len(value))
        return MISSING if index is None else _follow(value[index], keys[1:])
    if isinstance(value, dict):
        for taken in range(1, len(keys) + 1):
            key = str(keys[0]) if taken == 1 else dotted(keys[:taken])
            if key in value and (found := _follow(value[key], keys[taken:])) is not MISSING:
                return found
    return MISSING


def _index(key: Key, size: int) -> int | None:
    if isinstance(key, str):
        if not (key.isascii() and key.isdigit()):
            return None
        key = int(key)
    return key % size if -size <= key < size else None


def _compile(text: str) -> Any:
    import jmespath

    try:
        expression = jmespath.compile(re.sub(_JMESPATH_TOKEN, _add_quotes, text))
        for node in _nodes(expression.parsed):
            _check_function(node)
    except ValueError as error:
        cause = str(error).partition("\n")[0].removesuffix(":").removesuffix(", for expression")
        raise ValueError(f"{text!r} is not a valid path: {cause}") from None
    return expression


def _add_quotes(token: re.Match[str]) -> str:
    """Adds the quotes that JMESPath wants around keys such as 订单 and 1001, and around numbers in filters."""
    if token["literal"]:
        return f"{token['compare']} `{token['literal']}`"
    if token["text"]:  # JMESPath would read it as the name of a field, and the filter would quietly find nothing
        raise ValueError(f"text in a filter goes in single quotes: '{token['text'][1:-1]}'")
    if token["word"] and not (token["word"].isascii() and token["word"].isidentifier()):
        return json.dumps(token["word"], ensure_ascii=False)
    return token[0]


def _nodes(node: Any) -> Iterator[Any]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _bare_word(node: Any) -> str | None:
    """The unquoted word in a comparison such as `status == paid`, which JMESPath reads as a field name."""
    if node["type"] == "comparator" and (right := node["children"][1])["type"] == "field":
        return str(right["value"])
    return None


def _search_checking_fields(expression: Any, value: Json) -> Json:
    """Evaluates JMESPath, and raises ValueError if text is compared with a field that no item has.

    That is usually text with its quotes missing, and the filter would silently find nothing.
    """
    from jmespath.visitor import TreeInterpreter

    against_text: set[str] = set()
    fields: set[str] = set()

    class FieldChecker(TreeInterpreter):
        def visit_comparator(self, node: Any, item: Json) -> Any:
            if word := _bare_word(node):
                if isinstance(item, dict) and word in item:
                    fields.add(word)
                elif isinstance(self.visit(node["children"][0], item), str):
                    against_text.add(word)
            return super().visit_comparator(node, item)

    found = FieldChecker().visit(expression.parsed, value)
    if word := min(against_text - fields, default=None):
        raise ValueError(f"no item has a field {word}; text in a filter goes in single quotes: '{word}'")
    return found


def _check_function(node: Any) -> None:
    """Raises ValueError for an unknown function or a wrong number of arguments."""
    from jmespath.functions import Functions

    if node["type"] == "function_expression":
        table = vars(Functions)["FUNCTION_TABLE"]
        name, given = node["value"], len(node["children"])
        if name not in table:
            raise ValueError(f"there is no function {name!r}{suggest(name, table)}")
        wanted = table[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(wanted)} argument(s), not {given}")


class Scope(Struct, frozen=True):
    """A set of paths, followed step by step while walking down into a value."""

    remaining: tuple[tuple[Key | None, ...], ...] = ()
    """The remaining steps of each path that passes through the current place. None is a wildcard."""

    @property
    def here(self) -> bool:
        """Whether one of the paths ends at the current place."""
        return () in self.remaining

    def enter(self, key: Key, size: int = 0) -> "Scope":
        """The scope one step down. If `key` is an index, `size` is the length of the list."""
        if not self.remaining:
            return self
        return Scope(tuple(after for rest in self.remaining if rest for after in _after_step(rest, key, size)))


def _after_step(rest: tuple[Key | None, ...], key: Key, size: int) -> Iterator[tuple[Key | None, ...]]:
    """Yields what remains of a path after stepping into `key`. Yields nothing if the path leads elsewhere."""
    first = rest[0]
    if first is None or (_index(first, size) if isinstance(key, int) else str(first)) == key:
        yield rest[1:]
    elif isinstance(key, str) and key.startswith(str(first)):
        head = [first]
        for step in rest[1:]:
            if step is None:
                return
            head.append(step)
            if dotted(head) == key:
                yield rest[len(head) :]


def parse_scope(paths: Iterable[str]) -> Scope:
    """Parses dotted paths in which `*` and `[*]` stand for any key or index. Raises ValueError for others."""
    return Scope(tuple(map(_scope_keys, paths)))


@lru_cache(maxsize=4096)
def _scope_keys(text: str) -> tuple[Key | None, ...]:
    if _is_jmespath(re.sub(r"\[\*\]|(?<![^.])\*(?![^.\[])", "_", text)):
        raise ValueError(f"{text!r} must name a place, as orders.A1 and orders.*.status do: no functions or filters")
    return tuple(_keys(text))
