"""Read the token counts in any provider's or framework's usage object.

Providers disagree on whether cached tokens are part of the input count, and thinking part of the output count. In a
`ModelStep` they always are.
"""

from typing import Any, Final

from roadtest.core.trace import ModelStep
from roadtest.core.values import Json
from roadtest.traces.fields import amount, count, first, mapping, name, total_count

# Names are compared in lower case and without underscores, so each stands for its camelCase spelling too.
_INPUT: Final = (
    *("inputtokens", "prompttokens", "requesttokens", "prompttokencount", "inputtokencount", "promptevalcount"),
    "totalinputtokens",
)
_OUTPUT: Final = (
    *("outputtokens", "completiontokens", "responsetokens", "candidatestokencount", "responsetokencount"),
    *("outputtokencount", "evalcount", "totaloutputtokens"),
)
_TOTAL: Final = ("totaltokens", "totaltokencount")
_READ: Final = (
    *("cachedtokens", "cachereadtokens", "cacheread", "cachedinputtokens", "promptcachehittokens"),
    *("cachedcontenttokencount", "totalcachedtokens"),
)
_WRITE: Final = ("cachewritetokens", "cachecreationtokens", "cachecreation", "cachewrite")
_THINKING: Final = ("thinkingtokens", "reasoningtokens", "reasoning", "thoughtstokens")
# Anthropic, Bedrock and Gemini count these apart from the input and the output.
_READ_APART: Final = ("cachereadinputtokens", "cachereadinputtokencount")
_WRITE_APART: Final = ("cachecreationinputtokens", "cachewriteinputtokens", "cachewriteinputtokencount")
_THINKING_APART: Final = ("thoughtstokencount", "totalthoughttokens")
_TOOL_USE_APART: Final = ("tooluseprompttokencount", "totaltoolusetokens")
_NESTED: Final = ("details", "cachecreation", "billedunits", "tokens")


def model_step(usage: Json, model: Json = None, id: Json = None) -> ModelStep:
    """Build a model call from a usage object. Tokens that only its total shows are thinking, and count as output."""
    used = _flattened(_with_iterations(mapping(usage)))
    step = ModelStep(
        model=name(model),
        input_tokens=count(first(used, *_INPUT)),
        output_tokens=count(first(used, *_OUTPUT)),
        cached_tokens=_part(used, _READ + _READ_APART),
        cache_write_tokens=_part(used, _WRITE + _WRITE_APART),
        cache_write_1h_tokens=_part(
            used, ("cachewrite1htokens", "ephemeral1hinputtokens", "cachecreationinputtokensabove1hr")
        ),
        thinking_tokens=_part(used, _THINKING + _THINKING_APART),
        cost_usd=amount(first(used, "costusd", "cost", "totalcost")),
        id=name(id),
    )
    if step.output_tokens is None and "prompttokencount" in used and first(used, *_TOTAL) is not None:
        step.output_tokens = 0  # Gemini leaves out a count of zero
    if step.input_tokens is not None:
        _add_tokens_counted_apart(step, used)
    return step


def _with_iterations(usage: dict[str, Any]) -> dict[str, Any]:
    """Add up Anthropic's `iterations`. The counts beside them leave out those that compacted the context."""
    if not isinstance(iterations := usage.get("iterations"), list) or len(iterations) < 2:
        return usage
    keys = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    sums = {key: total_count(mapping(each).get(key) for each in iterations) or 0 for key in keys}
    return usage | {key: total for key, total in sums.items() if total > (count(usage.get(key)) or 0)}


def _flattened(usage: dict[str, Any]) -> dict[str, Any]:
    """Return the counts of a usage object and of its details, by their normalised names."""
    flat: dict[str, Any] = {}
    nested: dict[str, Any] = {}
    for key, value in usage.items():
        key = key.lower().replace("_", "")
        if isinstance(value, dict):
            if key.endswith(_NESTED):
                nested |= _flattened(value)
            if key in ("inputtokens", "outputtokens"):  # Vercel's providers give each side a total and its parts
                flat[key] = value.get("total")
        elif value is not None:
            flat[key] = value
    return nested | flat


def _part(used: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    """Return the first of these counts that is above zero."""
    return next((number for key in keys if key in used and (number := count(used[key]))), None)


def _add_tokens_counted_apart(step: ModelStep, used: dict[str, Any]) -> None:
    """Add cached tokens to the input and thinking to the output, unless they are part of them already."""
    tokens_in = (step.input_tokens or 0) + (_part(used, _TOOL_USE_APART) or 0)
    cached, thinking = (step.cached_tokens or 0) + (step.cache_write_tokens or 0), step.thinking_tokens or 0
    total = count(first(used, *_TOTAL))
    if total and step.output_tokens is not None:
        rest = total - tokens_in - step.output_tokens
        cache_is_apart = rest != thinking and rest in (cached, cached + thinking)
        unlisted = max(0, rest - (cached if cache_is_apart or cached > tokens_in else 0))
    else:
        # Gateways such as LiteLLM repeat Anthropic's names beside a `prompt_tokens` that includes them.
        cache_is_apart = not ("prompttokens" in used or _part(used, _READ + _WRITE))
        unlisted = _part(used, _THINKING_APART) or 0
    if cache_is_apart or cached > tokens_in:
        stated = [first(used, *_READ_APART), first(used, *_WRITE_APART)]
        step.input_tokens = None if total_count(stated) is None else count(tokens_in + cached)
    else:
        step.input_tokens = count(tokens_in)
    if step.output_tokens is not None:
        if thinking > step.output_tokens:
            unlisted = max(unlisted, thinking)
        step.output_tokens = count(step.output_tokens + unlisted)
        step.thinking_tokens = thinking or unlisted or None
