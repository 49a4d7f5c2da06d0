"""Looks up prices and context windows, in the user's settings first and then in genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

from roadtest.core.errors import require
from roadtest.core.trace import ModelStep, Trace, usage_of
from roadtest.suite.spec.models import ModelSpec, Price

S = TypeVar("S", bound=ModelSpec)


def cost_of(spec: ModelSpec, step: ModelStep) -> float | None:
    """Returns a request's cost in US dollars, or None if the tokens or the price are unknown."""
    if step.input_tokens is None or step.output_tokens is None:
        return None
    read = min(step.cached_tokens or 0, step.input_tokens)
    written = min(step.cache_write_tokens or 0, step.input_tokens - read)
    if (price := spec.price) is not None:
        per_million = (
            (step.input_tokens - read - written) * price.input
            + read * (price.input if price.cached_input is None else price.cached_input)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + step.output_tokens * price.output
        )
        return per_million / 1e6
    listed = _listed(
        spec,
        input_tokens=step.input_tokens,
        output_tokens=step.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(step.cache_write_1h_tokens or 0, written),
        output_reasoning_tokens=min(step.thinking_tokens or 0, step.output_tokens),
    )
    return None if listed is None else float(listed.total_price)


def with_price(spec: S, prices: Mapping[str, Price]) -> S:
    """Gives a model its price from the suite's table, unless it already has one."""
    if spec.price is not None or spec.model not in prices:
        return spec
    return spec.model_copy(update={"price": prices[spec.model]})


def price_step(prices: Mapping[str, Price], step: ModelStep) -> None:
    """Fills in the cost of a reported, imported or received model call, if it has none and the price is known."""
    if step.cost_usd is None and step.model and (step.model in prices or _has_list_prices()):
        step.cost_usd = cost_of(ModelSpec(model=step.model, price=prices.get(step.model)), step)


def price_trace(prices: Mapping[str, Price], trace: Trace) -> None:
    """Fills in the cost of an imported or received trace, unless its log states one."""
    if trace.usage.cost_usd is not None:
        return
    for step in trace.steps:
        if type(step) is ModelStep:
            price_step(prices, step)
    shown = usage_of(trace.steps)
    if (shown.total_tokens or 0) >= (trace.usage.total_tokens or 0):  # or else the steps are only a part
        trace.usage.cost_usd = shown.cost_usd


def window_of(spec: ModelSpec) -> int | None:
    """Returns the size of a model's context window in tokens, if it is known."""
    if spec.context_window is not None:
        return spec.context_window
    listed = _listed(spec, input_tokens=1, output_tokens=1)
    return None if listed is None else listed.model.context_window


@cache
def _has_list_prices() -> bool:
    return find_spec("genai_prices") is not None


def _listed(spec: ModelSpec, **tokens: int) -> Any:
    """Looks up the list price of the provider at `base_url`, or else that of the model's maker."""
    prices = require("genai_prices", extra="models")
    for url in dict.fromkeys([spec.base_url, None]):
        with suppress(LookupError, ValueError):
            return prices.calc_price(prices.Usage(**tokens), spec.model, provider_api_url=url)
    return None
