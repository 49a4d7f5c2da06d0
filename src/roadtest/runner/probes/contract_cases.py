"""The generated calls that a tool is tested with, and the rules that every call must keep."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from string import ascii_lowercase, ascii_uppercase, digits

from roadtest.core.diff import Change, dotted
from roadtest.core.matchers import Answer, compare, explain
from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json, canonical, is_number, show
from roadtest.runner.probes.arguments import Args, Part, StateValues, guess_argument, parts_of, with_value, without
from roadtest.runner.probes.results import DefectKind
from roadtest.suite.spec.probes import Contract

MAX_CASES = 150
"""The limit on variations of one example."""

_MISTYPED = Text("of the wrong type", "类型错误")
_OUT_OF_RANGE = Text("out of range", "超出范围")
_UNKNOWN = Text("unknown", "不存在")
_EMPTY = Text("empty", "为空")
_EXTREME = Text("extreme", "取极端值")
_OTHER = Text("changed", "取其他值")


@dataclass(frozen=True, slots=True)
class Variation:
    args: Args
    words: Text


def variations(tool: ToolInfo, example: Args, known: StateValues, random: Random) -> list[Variation]:
    """Returns variations of an example, each with one value changed. The same seed gives the same ones."""
    distinct = {canonical(example): Variation(example, _OTHER)}
    for each in _all(tool, example, known, random):
        distinct.setdefault(canonical(each.args), each)
    found = list(distinct.values())[1:]
    return [found[at] for at in sorted(random.sample(range(len(found)), min(len(found), MAX_CASES)))]


def _all(tool: ToolInfo, example: Args, known: StateValues, random: Random) -> Iterator[Variation]:
    for part in parts_of(example, tool):
        place = dotted(part.path)
        if isinstance(part.path[-1], str):
            yield Variation(without(example, part.path), Text(f"{place} missing", f"缺少 {place}"))
        for how, value in _values(part, random):
            yield Variation(with_value(example, part.path, value), Text(f"{place} {how.en}", f"{place} {how.zh}"))
    for name in (tool.parameters or {}).get("properties", {}):
        if name not in example:
            fuller = example | {name: guess_argument(tool, name, known)}
            yield Variation(fuller, Text(f"{name} given", f"给出 {name}"))
            for how, value in _values(next(each for each in parts_of(fuller, tool) if each.path == (name,)), random):
                yield Variation(example | {name: value}, Text(f"{name} {how.en}", f"{name} {how.zh}"))
    yield Variation(example | {"no_such_argument": 1}, Text("an unknown argument", "多出未知参数"))


def _values(part: Part, random: Random) -> Iterator[tuple[Text, Json]]:
    value, schema = part.value, part.schema
    if schema.keys() & {"type", "enum", "properties"}:  # where nothing says what the type is, none is wrong
        yield _MISTYPED, "text" if isinstance(value, dict) else {"an": "object"}
        yield _EMPTY, None
    yield from ((_OTHER, each) for each in part.choices[:8])
    if isinstance(value, str):
        yield _UNKNOWN, _lookalike(value, random)
        yield _UNKNOWN, f"不存在 {random.randrange(10**6)}"
        yield _EMPTY, ""
        if 0 <= schema.get("maxLength", -1) < 10_000:
            yield _OUT_OF_RANGE, "x" * (int(schema["maxLength"]) + 1)
    elif is_number(value):
        yield from ((_EXTREME, each) for each in (0, -1))
        yield _EXTREME, random.randrange(900_000, 1_000_000)
        for keyword, step in (("minimum", -1), ("maximum", 1), ("exclusiveMinimum", 0), ("exclusiveMaximum", 0)):
            if isinstance(bound := schema.get(keyword), int | float):
                yield _EXTREME if step else _OUT_OF_RANGE, bound
                yield _OUT_OF_RANGE, bound + step
    elif isinstance(value, list | dict):
        yield _EMPTY, type(value)()
        if isinstance(value, list) and 0 <= schema.get("maxItems", -1) < 1000:
            yield _OUT_OF_RANGE, value[:1] * (int(schema["maxItems"]) + 1)


def _lookalike(text: str, random: Random) -> str:
    """Returns random text of the same form, so that it still fits a pattern. A date stays a date."""
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return f"{random.randrange(1960, 1990, 4)}{text[4:]}"
    kinds = (digits, ascii_lowercase, ascii_uppercase)
    head, at, domain = text.partition("@")
    made = "".join(next((random.choice(kind) for kind in kinds if char in kind), char) for char in head)
    return f"{made}@example.invalid" if at and domain else made


def emptied(state: Json) -> dict[str, Json]:
    """Returns a merge patch that removes every record from a JSON state, and leaves its settings."""
    patch: dict[str, Json] = {}
    for name, table in state.items():
        if isinstance(table, list) and table and all(isinstance(row, dict) for row in table):
            patch[name] = []
        elif isinstance(table, dict) and _are_alike(list(table.values())):
            patch[name] = dict.fromkeys(table)
    return patch


def _are_alike(rows: list[Json]) -> bool:
    return len(rows) > 1 and all(isinstance(row, dict) for row in rows) and bool(set.intersection(*map(set, rows)))


_UNCODED = "TOOL_ERROR"
"""The gateway's code for an MCP error that has none."""


@dataclass(frozen=True, slots=True)
class ContractViolation:
    kind: DefectKind
    why: Text
    changes: tuple[Change, ...] = ()


def call_violations(
    tool: ToolInfo, call: ToolStep, changes: list[Change], *, valid: bool
) -> Iterator[ContractViolation]:
    """Yields what a call did that no call may do. `valid` says whether its arguments fit the schema."""
    error = call.error
    if error and error.code == "INTERNAL":
        yield ContractViolation("crashes", verbatim(error.message))
    elif error and error.code in (_UNCODED, ""):
        said = show(error.message)
        yield ContractViolation("uncoded_error", Text(f"it failed with no code: {said}", f"失败时没有错误码：{said}"))
    elif not error and _reads_as_error(call.result):
        said = show(call.result)
        yield ContractViolation(
            "uncoded_error", Text(f"it returned an error as its result: {said}", f"把错误当作正常结果返回：{said}")
        )
    elif not error and not valid:
        yield ContractViolation(
            "accepts_invalid", Text("it succeeded although its schema forbids this", "参数不符合 schema，调用却成功了")
        )
    if changes and not tool.writes:
        why = Text("it changed the state, but is not declared to write", "未声明为写操作，却修改了状态")
        yield ContractViolation("undeclared_write", why, tuple(changes))
    elif changes and error:
        why = Text(f"it failed with {error.code}, and left changes behind", f"以 {error.code} 失败，却留下了修改")
        yield ContractViolation("partial_write", why, tuple(changes))


def _reads_as_error(result: object) -> bool:
    if isinstance(result, dict):
        error = result.get("error")
        return isinstance(error, str) and bool(error) and result.keys() <= {"error", "ok", "success", "status"}
    return isinstance(result, str) and re.match(r"Error\b ?:|An error occurred|Traceback \(", result) is not None


def example_violation(example: Contract, call: ToolStep) -> ContractViolation | None:
    """Says how a call differs from what its example expects, or returns None."""
    got = f"{call.error.code}: {call.error.message}".removesuffix(": ") if call.error else show(call.result)
    result = Answer(call.result) if isinstance(call.result, str) else call.result
    if example.error is not None and (call.error is None or call.error.code != example.error):
        why = Text(f"expected the error {example.error}, got {got}", f"期望错误 {example.error}，实际为 {got}")
    elif example.error is None and call.error is not None:
        why = Text(f"expected a result, got {got}", f"期望正常返回，实际为 {got}")
    elif example.result is None or (truth := compare(example.result, result)) is True:
        return None
    else:
        why = explain(example.result, result, "result") if truth is False else truth.reason
    return ContractViolation("example_fails", why)
