"""JSON Schema for the `schema` operator. A `$ref` is never fetched."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from roadtest.core.diff import dotted
from roadtest.core.errors import Unevaluable
from roadtest.core.text import Text, with_detail
from roadtest.core.values import Json, show


@lru_cache(maxsize=256)
def _validator(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = json.loads(schema_text)
    kind = validators.validator_for(schema, default=Draft202012Validator)
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def violation(schema: Json, value: Json) -> Text | None:
    """Describes how the value breaks the schema. None if it fits. Raises `Unevaluable` for an unusable schema."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(_validator(json.dumps(schema)).iter_errors(value))
    except (Unresolvable, RecursionError) as failure:
        cause = str(failure)[:160]
        raise Unevaluable(Text(f"the schema cannot be applied: {cause}", f"无法应用该 schema：{cause}")) from None
    if error is None:
        return None
    message = error.message if len(error.message) <= 200 else f"…{error.message[-200:]}"
    rule = "false" if error.validator is None else f"{error.validator}: {show(error.validator_value, 100)}"
    text = Text(message, f"{show(error.instance, 100)} 不满足 `{rule}`")
    return with_detail(dotted(list(error.absolute_path)), text) if error.absolute_path else text


def schema_problems(schema: dict[str, Any]) -> Iterator[str]:
    """Yields the reasons why a schema is invalid, or could never fail."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema.get("$schema", ""), str):
        yield "this is not a JSON Schema: `$schema` must be text"
        return
    kind = validators.validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        yield f"this is not a JSON Schema: {error.message}"
        return
    if kind.VALIDATORS.keys().isdisjoint(schema):
        yield "this schema has no keyword such as `type` or `required`, so it cannot fail"
    for target in _references(schema):
        if not target.startswith("#") and "$id" not in json.dumps(schema):
            yield f"`$ref` {target!r} is not fetched; put that schema under `$defs`"


def _references(part: Json) -> Iterator[str]:
    if isinstance(part, dict):
        if isinstance(part.get("$ref"), str):
            yield part["$ref"]
        part = list(part.values())
    if isinstance(part, list):
        for inner in part:
            yield from _references(inner)
