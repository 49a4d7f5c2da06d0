"""The interface of a tool, and its implementation for Python functions."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Protocol, get_type_hints

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from roadtest.core.diff import dotted
from roadtest.core.errors import InputError, ToolError, describe, suggest
from roadtest.core.jsonio import dumps
from roadtest.core.tools import ToolInfo
from roadtest.core.values import Json, show
from roadtest.world.context import Context


class Tool(Protocol):
    """What the gateway needs from any tool."""

    @property
    def info(self) -> ToolInfo: ...

    @property
    def signature(self) -> inspect.Signature:
        """The typed parameters that agent frameworks are shown."""

    @property
    def is_async(self) -> bool:
        """Whether `run` returns a coroutine."""

    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        """Validates `args` and returns a converted copy for `run`. Raises ToolError if they do not fit."""

    def run(self, ctx: Context, args: dict[str, Any]) -> Any: ...


class _NoTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class FunctionTool:
    """A Python function as a tool. Its annotations are read on first use, after its module has been imported."""

    def __init__(self, function: Callable[..., Any], declared: ToolInfo) -> None:
        self._function = function
        self._declared = declared
        self.is_async = inspect.iscoroutinefunction(inspect.unwrap(function))

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        hints = get_type_hints(self._function, localns={"Context": Context}, include_extras=True)
        parameters = inspect.signature(self._function).parameters.values()
        return [each.replace(annotation=hints.get(each.name, Any)) for each in parameters]

    @cached_property
    def _context_name(self) -> str | None:
        names = (p.name for p in self._parameters if p.annotation is Context or (p.name, p.annotation) == ("ctx", Any))
        return next(names, None)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature([each for each in self._parameters if each.name != self._context_name])

    @cached_property
    def _names(self) -> list[str]:
        return [name for name, each in self.signature.parameters.items() if each.kind is not each.VAR_KEYWORD]

    @cached_property
    def _model(self) -> type[BaseModel]:
        parameters = self.signature.parameters
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in self._parameters):
            raise TypeError("its parameters must be callable by name")
        fields: dict[str, Any] = {  # under aliases, since an argument may be called `schema` or `json`
            f"field{index}": (
                Annotated[parameters[name].annotation, Field(alias=name)],
                ... if parameters[name].default is inspect.Parameter.empty else parameters[name].default,
            )
            for index, name in enumerate(self._names)
        }
        config = ConfigDict(extra="allow" if len(parameters) > len(fields) else "forbid")
        return create_model(self._declared.name, __config__=config, **fields)

    @cached_property
    def info(self) -> ToolInfo:
        name, key = self._declared.name, self._declared.idempotency_key
        try:
            schema = self._model.model_json_schema(schema_generator=_NoTitles)
        except Exception as error:
            raise InputError(f"tool {name} has no JSON Schema: {describe(error).splitlines()[0]}") from None
        if key is not None and key not in self._names:
            raise InputError(f"tool {name} has no argument {key!r} for its idempotency_key{suggest(key, self._names)}")
        schema.pop("title", None)
        return replace(self._declared, parameters=schema, description=inspect.getdoc(self._function) or "")

    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        validate = self._model.__pydantic_validator__.validate_json
        try:
            try:
                valid = validate(dumps(args), strict=True)
            except ValidationError:  # JSON Schema counts 2.0 as an integer, and some models write it so
                valid = validate(dumps(_with_integers(args)), strict=True)
        except ValidationError as error:
            raise ToolError("INVALID_ARGUMENT", "; ".join(map(self._explain, error.errors()))) from None
        named = dict(zip(self._names, valid.__dict__.values(), strict=True))
        return named | valid.__pydantic_extra__ if valid.__pydantic_extra__ else named

    def _explain(self, error: Any) -> str:
        place = dotted(error["loc"]) if error["loc"] else "arguments"
        if error["type"] == "missing":
            return f"{place} is required"
        if error["type"] == "extra_forbidden":
            return f"{place} is not an argument{suggest(place, self._names) if len(error['loc']) == 1 else ''}"
        return f"{place}: {error['msg']}, not {show(error['input'], 60)}"

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        if self._context_name is not None:
            args[self._context_name] = ctx
        return self._function(**args)


def _with_integers(value: Json) -> Json:
    """Returns a copy in which floats such as 2.0 are integers."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
