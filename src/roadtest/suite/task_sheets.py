"""Turns a sheet's rows into tasks. A cell is text, or YAML or JSON if its column takes a list or a mapping."""

import json
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from roadtest.core.errors import InputError, Problem
from roadtest.core.matchers import OPERATORS
from roadtest.core.trial import CHECK_SECTIONS
from roadtest.suite.documents import parse
from roadtest.suite.places import Document, Node, Place, ProblemLog
from roadtest.suite.shapes import Shape, shape_of
from roadtest.suite.sheets import Row, read_sheet
from roadtest.suite.spec.checks import CHECK_KINDS

_BULLET = re.compile(r"^(?:[-*•] |\d+(?:[.)] |[、）]))\s*")
_KEYED = re.compile(r"([A-Za-z_$]+):(?:\s|$)")


def read_task_sheet(path: Path, log: ProblemLog) -> list[Document]:
    """Read one task from each row. Mistakes in rows and columns go to `log`."""
    columns = _columns()
    rows = read_sheet(path, columns, log)
    first_rows = {row.file: row for row in reversed(rows)}  # one for each worksheet
    for row in first_rows.values():
        _check_columns(row, columns, log)
    return [task for row in rows if (task := _read_task(row, columns, log))]


def _columns() -> dict[str, Shape]:
    """List the known columns: each key of a task, and each key one level down, such as `budget.seconds`."""
    task = shape_of("Task")
    keys = dict.fromkeys(("task_id", "task", "expected_tools", "expected_output", *task.keys))
    top = {key: task.child(key) for key in keys if key != "$schema"}
    inner = {key: shape for key, shape in top.items() if key not in CHECK_SECTIONS}
    return top | {f"{key}.{name}": shape.child(name) for key, shape in inner.items() for name in shape.keys}


def _check_columns(row: Row, columns: dict[str, Shape], log: ProblemLog) -> None:
    """Report unknown columns. They become metadata, so a misspelt one is an error: its checks would be lost."""
    own = []
    for name in row.cells:
        if name in columns or name.lower().startswith(("metadata.", "vars.")):
            continue
        absent = [column for column in columns if column not in row.cells]
        if near := get_close_matches(name.lower().replace(" ", "_"), absent, n=1, cutoff=0.8):
            advice = f"did you mean {near[0]!r}? (name a column of your own `metadata.{name}`)"
            log.add(Problem(f"unknown column {name!r}; {advice}", row.file, row.header_line))
        else:
            own.append(name)
    if own:
        message = f"kept as metadata, and not checked: {', '.join(own)}; name such a column `metadata.{own[0]}`"
        log.warn(Problem(message, row.file, row.header_line))


def _read_task(row: Row, columns: dict[str, Shape], log: ProblemLog) -> Document | None:
    """Build a task from a row, or report a cell that cannot be parsed and return None."""
    task: dict[str, Any] = {}
    nodes: dict[str, Node] = {}
    place = Place(row.file, Node(row.line, nodes), log)
    nested: list[tuple[str, str, Any, Node]] = []
    for column, text in row.cells.items():
        if not text:
            continue
        if column.lower().startswith("vars."):
            nested.append(("vars", column.partition(".")[2], _read_var(text), Node(row.line)))
            continue
        if column not in columns:
            nested.append(("metadata", re.sub(r"(?i)^metadata\.", "", column), text, Node(row.line)))
            continue
        try:
            value, node = _read_cell(column, text, columns[column], row.line)
        except InputError as error:
            place.error(f"`{column}`: {error.problems[0].message}")
            return None
        outer, _, inner = column.partition(".")
        if inner:
            nested.append((outer, inner, value, node))
        else:
            task[column], nodes[column] = value, node
    for outer, inner, value, node in nested:
        if not isinstance(task.setdefault(outer, {}), dict) or inner in task[outer]:
            place.error(f"duplicate: `{outer}.{inner}` clashes with the column `{outer}`")
        else:
            task[outer][inner] = value
            nodes[outer] = Node(row.line, {**place.at(outer).node.children(), inner: node})
    return Document(task, place)


def _read_cell(column: str, text: str, shape: Shape, line: int) -> tuple[Any, Node]:
    """Read a cell as text, as one item to a line, or as YAML or JSON, depending on its column."""
    keyed = _KEYED.match(text)
    key = keyed[1] if keyed else None
    if column in CHECK_SECTIONS and not re.match(r"[\[{]|- [a-z_]+:", text):
        return _read_checks(text, line)
    if column == "user_utterances" and not (text[0] == "[" and text[-1] == "]"):
        utterances = [_BULLET.sub("", each.strip()) for each in text.split("\n") if each.strip()]
        return (utterances if "\n" in text else [text]), Node(line)
    if column == "expected_output":
        is_data = key in OPERATORS or re.match(r"\{\W*[a-z_]+\W*:|\{.*\}$|\[\s*\".*\]$", text, re.DOTALL) is not None
    elif column in ("task", "task_id", "id") or not shape.types & {"array", "object"}:
        is_data = False
    else:
        is_data = text[0] in "[{" or text.startswith("- ") or key in shape.keys or not shape.free_text
    return _parse_cell(text, line) if is_data else (text, Node(line))


def _read_var(text: str) -> Any:
    """Read a cell as JSON if it is JSON, and as text otherwise. Ids such as `007` and `1e5` stay text."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return {"TRUE": True, "FALSE": False}.get(text, text)
    return value if not isinstance(value, float) or re.fullmatch(r"-?\d+\.\d+", text) else text


def _read_checks(text: str, line: int) -> tuple[Any, Node]:
    """Read one check or sentence from each line. An indented line, `safety` or `name` continues the check above."""
    entries = [_BULLET.sub("", each.strip()) for each in re.split(r"\n(?![ \t]+[a-z_]+:|safety:|name:)", text)]
    kinds = "|".join(map(re.escape, CHECK_KINDS.names()))
    checks = [
        _parse_cell(re.sub(r"\n\s*(?=safety:|name:)", "\n", entry), line)
        if entry[0] == "{" or re.match(rf"(?:{kinds}|[a-z]+_[a-z_]+):\s", entry)
        else (entry, Node(line))
        for entry in entries
        if entry
    ]
    return [value for value, _ in checks], Node(line, {index: node for index, (_, node) in enumerate(checks)})


def _parse_cell(text: str, line: int) -> tuple[Any, Node]:
    log = ProblemLog()
    documents = parse(text, "", log)
    if not log.errors and (len(documents) != 1 or log.warnings):
        raise InputError(*log.warnings or ["this cell must hold one YAML or JSON value"])
    log.raise_errors()
    return documents[0].value, _on_line(documents[0].place.node, line)


def _on_line(node: Node, line: int) -> Node:
    """Copy a tree of nodes with every line set to that of the row."""
    return Node(line, {key: _on_line(child, line) for key, child in node.children().items()}, node.text)
