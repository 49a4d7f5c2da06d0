"""Converting a JSON Schema to a typed Python signature, from which agent frameworks build their own schema."""

import inspect
import keyword
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired, Union

from pydantic import Field
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from roadtest.core.values import Json

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern", "format")
_MAX_DEPTH = 8


def python_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each argument name to a valid parameter name: `from` to `from_`, `order-id` to `order_id`."""
    found: dict[str, str] = {}
    taken = set(names := list(names))
    for name in names:
        parameter_name = re.sub(r"\W", "_", name).lstrip("_")  # pydantic takes a leading underscore as private
        if not parameter_name.isidentifier():
            parameter_name = f"arg_{parameter_name}" if f"arg_{parameter_name}".isidentifier() else "arg_"
        while keyword.iskeyword(parameter_name) or (parameter_name != name and parameter_name in taken):
            parameter_name += "_"
        taken.add(parameter_name)
        found[name] = parameter_name
    return found


def signature_of(schema: dict[str, Json]) -> inspect.Signature:
    """The signature of a function that takes the schema's properties. Optional ones default to None."""
    properties, required = schema.get("properties", {}), schema.get("required", ())
    names = python_names(properties)
    parameters = []
    for name in sorted(properties, key=lambda name: name not in required):
        part = _resolved(properties[name], schema)
        default = inspect.Parameter.empty if name in required else None
        annotation = _annotation(part, schema, (names[name],), nullable=name not in required)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(inspect.Parameter(names[name], kind, default=default, annotation=annotation))
    return inspect.Signature(parameters)


def schema_arguments(schema: dict[str, Json], passed: dict[str, Any]) -> dict[str, Any]:
    """Maps keyword arguments back to the schema's names. An optional argument that is None is left out."""
    names = {parameter_name: name for name, parameter_name in python_names(schema.get("properties", {})).items()}
    required = schema.get("required", ())
    args = {names.get(key, key): value for key, value in passed.items()}
    return {name: value for name, value in args.items() if value is not None or name in required}


def _resolved(part: Json, root: dict[str, Json]) -> dict[str, Json]:
    """Follows a local `$ref`."""
    if not isinstance(part, dict):
        return {}
    if not str(part.get("$ref")).startswith("#"):
        return part
    target: Json = root
    for key in part["$ref"].split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return {**target, **part} if isinstance(target, dict) else part


def _annotation(part: dict[str, Json], root: dict[str, Json], path: tuple[str, ...], nullable: bool = False) -> Any:
    kind = _type(part, root, path)
    if nullable and kind is not Any:
        kind = Union[kind, None]  # noqa: UP007  `None | None` is an error
    limits = {key: part[key] for key in _LIMITS if key in part}
    if limits or part.get("description"):
        return Annotated[kind, Field(description=part.get("description"), json_schema_extra=limits or None)]
    return kind


def _type(part: dict[str, Json], root: dict[str, Json], path: tuple[str, ...]) -> Any:
    def inner(schema: Json, name: str) -> Any:
        return _annotation(_resolved(schema, root), root, (*path, name))

    choices, kind = [part["const"]] if "const" in part else part.get("enum"), part.get("type")
    if len(path) > _MAX_DEPTH:
        return Any
    if choices and all(each is None or isinstance(each, str | int) for each in choices):
        return Literal[tuple(choices)]
    if options := [{**part, "type": each} for each in kind] if isinstance(kind, list) else None:
        return Union[tuple(_type(each, root, path) for each in options)]  # noqa: UP007
    if options := part.get("anyOf") or part.get("oneOf"):
        return Union[tuple(inner(each, str(index)) for index, each in enumerate(options))]  # noqa: UP007
    if kind == "array":
        return list[inner(part.get("items"), "item")]  # type: ignore[misc]
    if kind == "object" and part.get("properties"):
        fields = {
            name: inner(each, name) if name in part.get("required", ()) else NotRequired[inner(each, name)]
            for name, each in part["properties"].items()
        }
        return TypedDict(re.sub(r"\W", "_", "_".join(path)), fields)  # type: ignore[operator]
    return dict[str, Any] if kind == "object" else _SCALARS.get(str(kind), Any)
