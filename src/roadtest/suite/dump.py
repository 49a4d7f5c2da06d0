"""Writes tasks as readable YAML."""

import io
from collections.abc import Iterable
from typing import Any

from roadtest.core.values import as_written
from roadtest.suite.spec.base import Spec
from roadtest.suite.spec.checks import CallPattern, Check
from roadtest.suite.spec.models import JudgeCheck
from roadtest.suite.spec.task import Task

_ONE_LINE = 80
"""A list or mapping up to about this many characters goes on one line."""
_OLD_YAML_WORDS = {"y", "n", "yes", "no", "on", "off"}


def dump_tasks(tasks: Iterable[Task], comment: str | None = None) -> str:
    """Write a task file that loads back equal: one task as a mapping, or several as a list."""
    texts = [_yaml(_short(task, task.written())) for task in tasks]
    if len(texts) != 1:
        texts = ["- " + text.rstrip("\n").replace("\n", "\n  ").replace("\n  \n", "\n\n") + "\n" for text in texts]
    lines = ["".join(char if char.isprintable() else " " for char in line) for line in (comment or "").splitlines()]
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + ("\n".join(texts) or "[]\n")


def _yaml(task: dict[str, Any]) -> str:
    from ruamel.yaml import YAML

    writer, stream = YAML(typ="safe", pure=True), io.StringIO()
    writer.width = 2**30
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.serialize(_node(task, depth=0), stream)
    return stream.getvalue()


def _short(spec: Any, written: Any) -> Any:
    """Rewrite `written` with short forms, such as `refund` for `{tool: refund}`."""
    if isinstance(spec, list) and isinstance(written, list):
        return [_short(*pair) for pair in zip(spec, written, strict=True)]
    if not isinstance(spec, Spec) or not isinstance(written, dict):
        return written
    if isinstance(spec, Check):
        labels = {key: item for key, item in written.items() if key != spec.kind}
        parameters = _short(spec.evaluator.value, written[spec.kind])
        is_bare_reference = "reference" in spec.reads and parameters == {"reference": True}
        return {spec.kind: "reference" if is_bare_reference else parameters, **labels}
    if len(written) == 1 and isinstance(spec, CallPattern | JudgeCheck):
        return next(iter(written.values()))
    names = {info.alias or name: name for name, info in type(spec).model_fields.items()}
    short = {key: _short(getattr(spec, names[key]), written[key]) for key in written}
    return {
        key: int(item) if type(item) is float and item % 1 == 0 and abs(item) < 1e9 else item
        for key, item in short.items()
    }


def _node(value: Any, depth: int, *, flow: bool = False) -> Any:
    """Build the YAML node of a value. Short lists and mappings go on one line ("flow" style)."""
    from ruamel.yaml import MappingNode, ScalarNode, SequenceNode

    tag = "tag:yaml.org,2002:"
    if isinstance(value, str):
        return ScalarNode(f"{tag}str", value, style=_style(value, flow=flow))
    if isinstance(value, float):  # YAML reads JSON's `1e3` as text, so only a spelling with a point is kept
        return ScalarNode(f"{tag}float", as_written(value) if "." in as_written(value) else repr(value))
    if not isinstance(value, dict | list):
        kind = "null" if value is None else type(value).__name__
        return ScalarNode(tag + kind, "null" if value is None else repr(value).lower())
    holds_mappings = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    is_block = depth == 0 or (depth == 1 and holds_mappings) or (depth == 2 and isinstance(value, dict))
    flow = flow or (not is_block and len(text := str(value)) <= _ONE_LINE and "\\n" not in text)
    if isinstance(value, list):
        return SequenceNode(f"{tag}seq", [_node(item, depth + 1, flow=flow) for item in value], flow_style=flow)
    pairs = [(_node(key, depth, flow=True), _node(item, depth + 1, flow=flow)) for key, item in value.items()]
    return MappingNode(f"{tag}map", pairs, flow_style=flow)


def _style(text: str, *, flow: bool) -> str | None:
    """Choose block or quoted style for text. With None, ruamel adds quotes only where they are needed."""
    lines = text.split("\n")
    if len(lines) > 1 and not flow and text == text.strip() and all(x.isprintable() and x == x.rstrip() for x in lines):
        return "|"
    odd = not text.isprintable() or text.lower() in _OLD_YAML_WORDS or text[:1] in "?:-." or (flow and ":" in text)
    return '"' if odd else None
