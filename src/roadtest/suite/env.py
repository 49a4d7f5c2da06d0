"""Fills in `${VAR}`. This happens only where a value is used, so that a loaded suite never holds a secret."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from roadtest.core.errors import InputError, Problem
from roadtest.core.variables import expand, variable_names
from roadtest.suite.places import Loc
from roadtest.suite.suite import Suite

S = TypeVar("S")


def expand_env(spec: S, suite: Suite, loc: Sequence[str | int]) -> tuple[S, list[str]]:
    """A copy of the part of the suite at `loc` with its variables filled in, and the values that were read.

    The copy is not validated again, since an error could show a value. Raises InputError for unset variables.
    """
    values: dict[str, None] = {}
    problems: dict[Problem, None] = {}

    def read(text: str, at: Loc) -> str:
        values.update(dict.fromkeys(os.environ.get(name, "") for name in variable_names(text)))
        try:
            return expand(text)
        except InputError as error:
            problems.update(dict.fromkeys(suite.problem(at, each.message) for each in error.problems))
            return text

    def fill(value: Any, at: Loc) -> Any:
        if isinstance(value, str):
            return read(value, at)
        if isinstance(value, list):
            return [fill(item, (*at, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: fill(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, BaseModel):
            fields = [(name, info) for name, info in type(value).model_fields.items() if name in value.model_fields_set]
            return value.model_copy(
                update={name: fill(getattr(value, name), (*at, info.alias or name)) for name, info in fields}
            )
        return value

    filled = fill(spec, tuple(loc))
    if problems:
        raise InputError(*problems)
    return filled, [value for value in values if value]
