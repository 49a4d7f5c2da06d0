"""Looks up prices and context windows, in the user's settings first and then in genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, TypeVar

from roadtest.core.errors import require
from roadtest.core.trace import ModelStep
from roadtest.suite.spec.models import ModelSpec, Price
from roadtest.traces.messages.neutral import Tokens

S = TypeVar("S", bound=ModelSpec)


def cost_of(spec: ModelSpec, tokens: Tokens) -> float | None:
    """Returns a request's cost in US dollars, or None if the tokens or the price are unknown."""
    if tokens.input is None or tokens.output is None:
        return None
    if spec.price is not None:
        return _at_price(spec.price, tokens.input, tokens.output, tokens.cache_read or 0)
    listed = _listed(spec, tokens)
    return None if listed is None else float(listed.total_price)


def with_price(spec: S, prices: Mapping[str, Price]) -> S:
    """Gives a model its price from the suite's table, unless it already has one."""
    if spec.price is not None or spec.model not in prices:
        return spec
    return spec.model_copy(update={"price": prices[spec.model]})


def price_step(prices: Mapping[str, Price], step: ModelStep) -> None:
    """Fills in the cost of a model call that an agent made itself, if it gave none and the price is known."""
    if step.cost_usd is None and step.model and (step.model in prices or find_spec("genai_prices")):
        spec = ModelSpec(model=step.model, price=prices.get(step.model))
        step.cost_usd = cost_of(spec, Tokens(step.input_tokens, step.output_tokens, step.cached_tokens))


def window_of(spec: ModelSpec) -> int | None:
    """Returns the size of a model's context window in tokens, if it is known."""
    if spec.context_window is not None:
        return spec.context_window
    listed = _listed(spec, Tokens(1, 1))
    return None if listed is None else listed.model.context_window


def _at_price(price: Price, tokens_in: int, tokens_out: int, cached: int) -> float:
    cached = min(cached, tokens_in)
    cached_price = price.input if price.cached_input is None else price.cached_input
    return ((tokens_in - cached) * price.input + cached * cached_price + tokens_out * price.output) / 1e6


def _listed(spec: ModelSpec, tokens: Tokens) -> Any:
    """Looks up the list price of the provider at `base_url`, or else that of the model's maker."""
    prices = require("genai_prices", extra="models")
    for url in dict.fromkeys([spec.base_url, None]):
        with suppress(LookupError, ValueError):
            usage = prices.Usage(
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cache_read or 0,
                cache_write_tokens=tokens.cache_write or 0,
            )
            return prices.calc_price(usage, spec.model, provider_api_url=url)
    return None
