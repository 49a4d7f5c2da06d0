"""Marks the spans that an agent makes in a trial, so that a tracing backend can tell them from real traffic."""

from collections.abc import Mapping
from typing import Final
from urllib.parse import quote

from roadtest.agents.context import TrialContext
from roadtest.core.trial import trial_id

TRIAL_ATTRIBUTE: Final = "roadtest.trial"
_RESOURCE_VARIABLE: Final = "OTEL_RESOURCE_ATTRIBUTES"


def trial_mark(context: TrialContext | None) -> str:
    """The attribute's value: the trial's id, or `unknown` for work that belongs to no one trial."""
    return trial_id(context.task.id, context.utterance, context.repeat) if context else "unknown"


def with_mark(pairs: str | None, context: TrialContext | None) -> str:
    """Adds the attribute to a list of `key=value` pairs, as a `baggage` header or a resource variable holds them."""
    return ",".join(filter(None, [pairs, f"{TRIAL_ATTRIBUTE}={quote(trial_mark(context), safe='')}"]))


def marking_variables(env: Mapping[str, str], context: TrialContext | None) -> dict[str, str]:
    """The variable with which any OpenTelemetry SDK adds the attribute to its resource."""
    return {_RESOURCE_VARIABLE: with_mark(env.get(_RESOURCE_VARIABLE), context)}
