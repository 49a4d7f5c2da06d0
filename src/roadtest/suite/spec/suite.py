"""The suite file apart from its tasks: its gates, import settings, redaction and notifications."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from roadtest.core.run import Tier
from roadtest.core.text import Lang
from roadtest.suite.spec.agents import AgentSpec, GatewaySpec, RemoteAgentSpec
from roadtest.suite.spec.base import Instant, Name, Regex, Spec
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.models import JudgeSpec, ModelSpec, Price, Trust
from roadtest.suite.spec.probes import Contract
from roadtest.suite.spec.world import ToolSpec, WorldSpec


class Threshold(Spec):
    metric: Name
    """A metric's name, such as `pass_rate`, `pass^3` or `latency_p95`."""
    min: float | None = None
    max: float | None = None
    tag: Name | None = None
    """Only the tasks with this tag."""
    tier: Tier | None = None
    """Only the tasks that a run of this tier takes. Skipped in a run of a smaller tier."""


class GrowthLimits(Spec):
    """How far a trial's mean may grow over the baseline's: 0.2 allows 20% more."""

    steps: float | None = Field(None, ge=0)
    latency: float | None = Field(None, ge=0)
    tokens: float | None = Field(None, ge=0)
    cost: float | None = Field(None, ge=0)


class ScoreWeights(Spec):
    result: float = Field(40, ge=0)
    trajectory: float = Field(40, ge=0)
    system: float = Field(20, ge=0)

    @model_validator(mode="after")
    def _weighs_something(self) -> Self:
        if not (self.result or self.trajectory or self.system):
            raise ValueError("at least one of the score's weights must be above 0")
        return self


class Gates(Spec):
    thresholds: list[Threshold] = []
    max_infra: float = Field(0.05, ge=0, le=1)
    """The share of trials that may be lost to the environment before the run is undecided."""
    max_unchecked: float = Field(0.05, ge=0, le=1)
    """The share of trials that may lack the evidence for a threshold's metric before the threshold is undecided."""
    margin: float = Field(0.15, ge=0, le=1)
    """An unconfirmed fall in the pass rate above this leaves the run undecided."""
    max_growth: GrowthLimits = Field(default_factory=GrowthLimits)
    """Limits on growth against the baseline. Skipped in a run that has none."""
    calibrated_judge: bool = False
    """A run that needs the judge is undecided unless that judge is calibrated."""
    trust: Trust = Field(default_factory=Trust)
    """What a calibration must show."""
    score: ScoreWeights = Field(default_factory=ScoreWeights)
    """The weights of the `score` metric, which stands beside the gate."""


class ImportSpec(Spec):
    error_pattern: Regex | None = None
    """A tool's text result that matches is a failed call. By default: one that starts with `Error` or
    `An error occurred`."""


Service = Literal["slack", "feishu", "dingtalk", "wecom"]


class NotifySpec(Spec):
    """One chat webhook. Its URL is a credential, so write it as `${VAR}`."""

    slack: Name | None = None
    """The URL of a Slack incoming webhook."""
    feishu: Name | None = None
    """The URL of a Feishu or Lark custom bot."""
    dingtalk: Name | None = None
    """The URL of a DingTalk custom robot."""
    wecom: Name | None = None
    """The URL of a WeCom group robot."""
    secret: Name | None = None
    """The signing secret, for Feishu and DingTalk."""
    when: Literal["always", "not_passed", "blocked"] = "always"
    """After which decisions to post."""
    lang: Lang = "en"
    viewer_url: Name | None = None
    """Where readers reach `roadtest serve`, for links to failed traces."""

    @property
    def service(self) -> Service:
        return self._services()[0]

    @property
    def url(self) -> str:
        return str(getattr(self, self.service))

    def _services(self) -> list[Service]:
        return [name for name in get_args(Service) if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _is_one_webhook(self) -> Self:
        if len(self._services()) != 1:
            raise ValueError(
                "give exactly one of slack, feishu, dingtalk and wecom; each webhook is an item of its own"
            )
        if self.secret is not None and self.service not in ("feishu", "dingtalk"):
            raise ValueError(f"{self.service} does not sign messages; secret is for feishu and dingtalk")
        for key, url in ((self.service, self.url), ("viewer_url", self.viewer_url)):
            if url is not None and not url.startswith(("https://", "http://", "${")):
                raise ValueError(f"{key} must be a URL that starts with https:// or http://, or a ${{VAR}}")
        return self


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


class SuiteSpec(Spec):
    name: Name | None = None
    world: Name | WorldSpec | None = None
    """`module:attribute` of a `World`, or a mapping of `python`, `database` and `mcp`."""
    tools: dict[Name, ToolSpec] = {}
    """Tools with canned results, descriptions of the agent's own tools, and changes to the world's."""
    agents: dict[str, AgentSpec] = {}
    gateway: GatewaySpec | None = None
    """The stable endpoint of each `command` and `http` agent that has none of its own."""
    judge: JudgeSpec | None = None
    user_model: ModelSpec | None = None
    """The model that plays each user who has a `persona`. By default, the judge's."""
    prices: dict[Name, Price] = {}
    """By model name, in place of the list prices."""
    repeats: Annotated[int, Field(ge=1)] | Literal["auto"] = 1
    max_cost_usd: float | None = Field(None, gt=0)
    """No new trial starts once a run has spent this much, the judge and the simulated user included."""
    clock: Instant | None = None
    """Where each trial's clock starts, unless its task says."""
    rules: list[Check] = []
    """Checks that apply to every task, and to imported traces."""
    contracts: list[Contract] = []
    """Example calls, which `roadtest contracts` makes and varies."""
    gates: Gates = Field(default_factory=Gates)
    importing: ImportSpec = Field(default_factory=ImportSpec, alias="import")
    """How traces that were recorded elsewhere are read."""
    redaction: RedactionSpec = Field(default_factory=RedactionSpec)
    """Which private values are replaced, and whether that happens before traces are stored."""
    notify: list[NotifySpec] = []
    """Chat webhooks that get a summary after each run."""
    versions: dict[str, str] = {}
    """Versions to record with each run."""

    @model_validator(mode="after")
    def _shares_its_gateway(self) -> Self:
        for name, agent in self.agents.items():
            if self.gateway and isinstance(agent, RemoteAgentSpec) and agent.gateway is None:
                self.agents[name] = agent.model_copy(update={"gateway": self.gateway})
        return self
