"""How to reach a model, and the settings of the model judge."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from roadtest.suite.spec.base import Data, Name, Spec

Provider = Literal["openai", "anthropic"]


class Price(Spec):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    """For input read from the provider's cache. By default, the same as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """For input written to the provider's cache. By default, the same as `input`."""


class ModelSpec(Spec):
    model: Name
    base_url: str | None = None
    """An endpoint that speaks OpenAI chat completions, unless `provider` says otherwise."""
    api_key: str | None = Field(None, repr=False)
    """Write `${VAR}` to read it from the environment."""
    provider: Provider | None = None
    """Whose protocol to speak. By default OpenAI's, or Anthropic's for a Claude model with no `base_url`."""
    api: Literal["chat", "responses"] | None = None
    """Which of OpenAI's APIs to use. By default, chat completions."""
    headers: dict[str, str] = Field({}, repr=False)
    """Sent with each request."""
    extra_body: dict[str, Data] = {}
    """Added to each request's JSON, such as `enable_thinking: false`."""
    temperature: float | None = Field(None, ge=0)
    """By default none is sent."""
    max_tokens: int | None = Field(None, gt=0)
    """The most tokens in one reply."""
    timeout: float = Field(120, gt=0)
    """Seconds to wait for one reply."""
    max_retries: int = Field(2, ge=0)
    """How often to repeat a request after a rate limit, a time-out or a server's error."""
    requests_per_minute: float | None = Field(None, gt=0)
    """Spaces out the requests to this model, over all workers on a machine."""
    price: Price | None = None
    """By default the model's list price, where that is known."""
    context_window: int | None = Field(None, gt=0)
    """In tokens. By default the model's published window, where that is known."""


class ModelAgentSettings(ModelSpec):
    prompt: str | None = None
    """The system prompt. `{{now}}` stands for the time at which the trial's clock starts."""
    prompt_file: Name | None = None
    """In place of `prompt`: the file that holds it."""
    fallback: ModelSpec | Name | None = None
    """Answers a request that the first choice failed: another model's name at this endpoint, or a model in full."""

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if self.prompt is not None and self.prompt_file is not None:
            raise ValueError("give either `prompt` or `prompt_file`")
        return self


class JudgeExample(Spec):
    """An answer that people have already judged."""

    answer: str
    passed: bool = Field(alias="pass")
    score: int | None = None
    """One of the rubric's levels."""
    reason: str | None = None


class JudgeCheck(Spec):
    rubric: Name
    """One thing to decide, as a sentence that is true of a good conversation."""
    always: bool = False
    """Ask even when a deterministic criterion has already failed."""
    levels: list[Name] | dict[str, Name] | None = None
    """What each score means: a list from worst to best, counted from 1, or a mapping of whole numbers."""
    pass_score: int | None = None
    """The lowest score that passes. By default the judge decides."""
    examples: list[JudgeExample] = []

    @property
    def scale(self) -> dict[int, str]:
        """The levels by score, lowest first. Empty if there are none."""
        if isinstance(self.levels, dict):
            return dict(sorted((int(score), words) for score, words in self.levels.items()))
        return dict(enumerate(self.levels or (), 1))

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if isinstance(self.levels, dict) and not all(re.fullmatch("0|-?[1-9][0-9]{0,5}", key) for key in self.levels):
            raise ValueError("the keys of `levels` must be whole numbers, a higher one being better")
        scale = self.scale
        if self.levels is not None and len(scale) < 2:
            raise ValueError("`levels` needs at least two levels")
        scores = [score for score in (self.pass_score, *(each.score for each in self.examples)) if score is not None]
        if scores and not scale:
            raise ValueError("a score needs `levels`, which say what each score means")
        if stray := [score for score in scores if not min(scale) <= score <= max(scale)]:
            raise ValueError(f"the score {stray[0]} is outside the levels, which run from {min(scale)} to {max(scale)}")
        if scale and self.pass_score == min(scale):
            raise ValueError("`pass_score` is the lowest level, so this check cannot fail")
        return self


def _rubric(value: Any) -> Any:
    return {"rubric": value} if isinstance(value, str) else value


Rubric = Annotated[JudgeCheck, BeforeValidator(_rubric, json_schema_input_type=JudgeCheck | str)]


class JudgeSpec(ModelSpec):
    """The model that answers `judge` checks."""

    instructions: str | None = None
    """Added to the judge's prompt: your policy, your terms, how strict to be."""
    max_evidence: int = Field(60_000, ge=1000)
    """The most characters of one conversation that the judge is shown. Only tool results and state are shortened."""
    cache: bool = True
    """Whether a question that was answered before is answered from `.roadtest/judge` beside the suite."""
    calibration: Name | None = None
    """The file that `roadtest calibrate --out` wrote. By default, the store's last calibration of this judge."""


class Trust(Spec):
    """What a calibration must show before automatic verdicts are trusted."""

    min_labels: int = Field(50, ge=1)
    min_agreement: float = Field(0.8, ge=0, le=1)
    min_kappa: float = Field(0.6, ge=-1, le=1)
