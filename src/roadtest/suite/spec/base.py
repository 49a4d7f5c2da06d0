"""The base class of all specs, and the field types that they share."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from roadtest.core.values import plain

DEFAULT_CLOCK = datetime(2026, 1, 1, 9, tzinfo=UTC)


class Spec(BaseModel):
    """A part of a suite: frozen, strict about types, and with no unknown keys. Field docstrings become editor help."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        serialize_by_alias=True,
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the spec without its cached properties, which may not fit the new fields."""
        copy = super().model_copy(update=update, deep=deep)
        for name in vars(copy).keys() - self.__pydantic_fields__.keys():
            del vars(copy)[name]
        return copy

    def written(self) -> dict[str, Any]:
        """Return the spec as a user would write it, without defaults. Validating the result gives an equal spec."""
        return self.model_dump(exclude_defaults=True)


def split_names(value: Any) -> Any:
    """Split text into names at commas and the like. List items are split too, since YAML reads `[a，b]` as one."""
    if isinstance(value, str):
        return [name for part in re.split("[,，、;；\n]", value) if (name := part.strip())]
    if isinstance(value, list):
        return [name for item in value for name in (isinstance(item, str) and split_names(item)) or [item]]
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def _instant(text: str) -> str:
    if excel := re.fullmatch(r"(\d{4})/(\d\d?)/(\d\d?)(?: (\d\d?)(:.+))?", text):  # as Chinese Excel saves a date
        year, month, day, hour, rest = excel.groups()
        text = f"{year}-{month:0>2}-{day:0>2}" + (f"T{hour:0>2}{rest}" if hour else "")
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2026-03-01T09:00:00+08:00") from None
    return text


def instant(text: str | None) -> datetime:
    """Parse the value of a `clock` key. A time without an offset is in UTC."""
    if text is None:
        return DEFAULT_CLOCK
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(split_names, json_schema_input_type=list[str] | str)]
"""A list of names, or one string of them split by commas."""
Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
"""A list of texts, or one text."""
Regex = Annotated[str, AfterValidator(_regex)]
Instant = Annotated[str, AfterValidator(_instant)]
Matcher = Any
"""See `roadtest.core.matchers`. Its numbers keep the spelling that they had in the file."""
Data = Annotated[Any, AfterValidator(plain)]
"""A JSON value that reaches tools, agents or traces. Its numbers are plain ints and floats."""
