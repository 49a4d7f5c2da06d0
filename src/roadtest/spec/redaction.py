"""The suite's `redaction` key."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from roadtest.spec.base import Regex, Spec

_MIN_WILDCARDS = 4


class Pattern(Spec):
    """A kind of private value of your own."""

    match: Regex
    """The value. If the expression has a group, only the first group is replaced."""
    shape: str | None = Field(None, alias="as")
    """The form of its replacements, with `#` for a digit and `?` for a capital letter, as in `VIP-99######`. No real
    value may have this form. By default, `redacted-` and eight letters."""

    @model_validator(mode="after")
    def _can_redact(self) -> Self:
        if re.fullmatch(self.match, ""):
            raise ValueError(f"{self.match!r} matches empty text; use `+` in place of `*`")
        if self.shape is not None and sum(map(self.shape.count, "#?")) < _MIN_WILDCARDS:
            raise ValueError(f"`as` needs at least {_MIN_WILDCARDS} of `#` or `?`, so that replacements differ")
        return self


def _pattern(value: Any) -> Any:
    return {"match": value} if isinstance(value, str) else value


class RedactionSpec(Spec):
    at_intake: bool = False
    """Redact traces before `import` and `serve` store them. `promote` always redacts."""
    patterns: list[Annotated[Pattern, BeforeValidator(_pattern, json_schema_input_type=Pattern | str)]] = []
    """Regular expressions for private values besides the built-in kinds."""
