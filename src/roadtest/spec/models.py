"""How to reach a model, and the agent that is only a model and a prompt."""

from typing import Literal, Self

from pydantic import Field, model_validator

from roadtest.spec.base import Data, Name, Spec

Provider = Literal["openai", "anthropic"]


class Price(Spec):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    """For input read from the provider's cache. By default, the same as `input`."""


class ModelSpec(Spec):
    model: Name
    base_url: str | None = None
    """An endpoint that speaks OpenAI chat completions, unless `provider` says otherwise."""
    api_key: str | None = Field(None, repr=False)
    """Write `${VAR}` to read it from the environment."""
    provider: Provider | None = None
    """Whose protocol to speak. By default OpenAI's, or Anthropic's for a Claude model with no `base_url`."""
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
