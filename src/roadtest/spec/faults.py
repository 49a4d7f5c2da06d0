"""Faults that a task injects on purpose."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_serializer, model_validator

from roadtest.spec.base import Data, Name, Spec


def _numbers(value: Any) -> Any:
    return [value] if isinstance(value, int) else value


CallNumbers = Annotated[
    list[PositiveInt], Field(min_length=1), BeforeValidator(_numbers, json_schema_input_type=list[int] | int)
]


class Fault(Spec):
    tool: Name | None = None
    model: Name | Literal[True] | None = None
    """In place of `tool`: the model whose requests fail, or `true` for the agent's first choice."""
    call: CallNumbers | None = None
    """Which of that tool's calls, counted from 1 among those with valid arguments. By default, all."""
    error: Name | None = None
    """The error code that the agent sees."""
    retry_after: float | None = Field(None, ge=0)
    returns: Data = None
    """Replaces the result."""
    delay: float | None = Field(None, ge=0)
    """Seconds on the trial's clock."""
    when: Literal["before", "after"] = "before"
    """`before`: the tool does not run. `after`: it runs and commits first."""

    @property
    def replaces_result(self) -> bool:
        """True if `returns` was given, even as null."""
        return "returns" in self.model_fields_set

    def hits(self, number: int) -> bool:
        return self.call is None or number in self.call

    @model_validator(mode="after")
    def _is_one_fault(self) -> Self:
        if (self.tool is None) == (self.model is None):
            raise ValueError("a fault needs either `tool` or `model`")
        if (self.error is not None) + self.replaces_result + (self.delay is not None) != 1:
            raise ValueError("a fault needs exactly one of `error`, `returns` and `delay`")
        if self.retry_after is not None and self.error is None:
            raise ValueError("`retry_after` goes with `error`")
        return self

    @model_serializer(mode="wrap")
    def _keep_null_result(self, dump: Any) -> Any:
        data = {key: value for key, value in dump(self).items() if key != "returns"}
        return {**data, "returns": self.returns} if self.replaces_result else data
