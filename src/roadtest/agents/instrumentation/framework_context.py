"""Tells a tool's arguments from what its framework passes beside them, which may hold tokens and is never recorded.

Production code imports this module, so it uses only the standard library.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, get_args

_CONTEXT_CLASSES = frozenset(
    {
        *("RunContext", "RunContextWrapper", "ToolContext"),
        *("RunnableConfig", "ToolRuntime", "Runtime", "BaseStore", "BaseCallbackManager", "BaseRunManager"),
        *("InjectedToolArg", "InjectedState", "InjectedStore", "InjectedToolCallId"),
    }
)
"""By name, so that no framework is imported. An instance, a subclass or an annotation with one of these is context."""
_CONTEXT_NAMES = frozenset({"ctx", "context", "deps"})
"""A parameter of one of these names is context if it holds an object that no model could have sent."""
_AMBIGUOUS_CLASSES = frozenset({"Runtime", "BaseStore"})
"""Names that are context only in LangChain's packages."""


def resolved_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Returns the signature, with each annotation that was written as text evaluated if it can be."""
    signature, names = inspect.signature(function), getattr(inspect.unwrap(function), "__globals__", {})

    def resolved(parameter: inspect.Parameter) -> inspect.Parameter:
        if isinstance(parameter.annotation, str):
            with suppress(Exception):  # such as a name that is imported only for type checkers
                return parameter.replace(annotation=eval(parameter.annotation, names))
        return parameter

    return signature.replace(parameters=[resolved(each) for each in signature.parameters.values()])


def is_context(parameter: inspect.Parameter | None, value: Any) -> bool:
    """Whether a value is a framework's context or the application's dependencies, and not the model's argument."""
    if _is_context_type(type(value)) or (parameter is not None and _is_context_type(parameter.annotation)):
        return True
    if isinstance(value, Mapping) and isinstance(value.get("configurable"), Mapping):
        return parameter is None or parameter.annotation is parameter.empty or parameter.name == "config"
    if parameter is None or parameter.name not in _CONTEXT_NAMES:
        return False
    is_json = isinstance(value, str | int | float | list | dict | None)
    return not (is_json or (parameter.name == "context" and hasattr(value, "model_dump")))


def _is_context_type(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return not (_CONTEXT_CLASSES - _AMBIGUOUS_CLASSES).isdisjoint(re.findall(r"\w+", annotation))
    origin = getattr(annotation, "__origin__", annotation)
    for cls in (origin if isinstance(origin, type) else type(origin)).__mro__:
        is_ambiguous = cls.__name__ in _AMBIGUOUS_CLASSES and not cls.__module__.startswith("lang")
        if cls.__name__ in _CONTEXT_CLASSES and not is_ambiguous:
            return True
    return any(_is_context_type(each) for each in get_args(annotation) if not isinstance(each, str))
