"""Validation of the token counts, costs and durations that agents, providers and logs report."""

from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import Step

MAX_AMOUNT = 10**12
"""Far above any real trial, and small enough that the sum over millions of trials fits a 64-bit column."""

TOKEN_FIELDS = (
    *("input_tokens", "output_tokens", "cached_tokens"),
    *("cache_write_tokens", "cache_write_1h_tokens", "thinking_tokens"),
)
_USAGE_FIELDS = (*TOKEN_FIELDS, "context_window", "cost_usd")


def checked_amount(value: Any, key: str, whose: str = "") -> float:
    """Returns `value` if it is a plausible token count, cost or duration. Raises ValueError, naming `key`, if not."""
    is_numeric = isinstance(value, int | float) and not isinstance(value, bool)
    if is_numeric and 0 <= value <= MAX_AMOUNT:  # NaN fails both comparisons
        return value  # type: ignore[no-any-return]
    shown = "a number of more than 18 digits" if isinstance(value, int) and abs(value) >= 10**18 else repr(value)[:60]
    en = f"{whose}`{key}` must be a number from 0 to {MAX_AMOUNT:.0e}, not {shown}"
    raise ValueError(Text(en, f"`{key}` 必须是 0 到 {MAX_AMOUNT:.0e} 之间的数"))


def drop_absurd_usage(step: Step) -> list[Text]:
    """Sets each implausible token count or cost of a step to unknown, and returns a warning for each."""
    warnings = []
    for name in _USAGE_FIELDS:
        if (value := getattr(step, name, None)) is None:
            continue
        try:
            checked_amount(value, name, "a step's ")
        except ValueError as error:
            setattr(step, name, None)
            warnings.append(Text(f"{error}, so it is unknown", f"某一步的 `{name}` 不是合理的数值，已记为未知"))
    return warnings
