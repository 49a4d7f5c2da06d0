"""The suite file, apart from its tasks."""

from typing import Self

from pydantic import Field, model_validator

from roadtest.spec.agents import AgentSpec, RemoteAgentSpec
from roadtest.spec.base import Instant, Name, Spec
from roadtest.spec.checks import Check
from roadtest.spec.gates import Gates
from roadtest.spec.gateway import GatewaySpec
from roadtest.spec.ingest import ImportSpec
from roadtest.spec.judge import JudgeSpec
from roadtest.spec.models import ModelSpec, Price
from roadtest.spec.notify import NotifySpec
from roadtest.spec.probes import Contract
from roadtest.spec.redaction import RedactionSpec
from roadtest.spec.tools import ToolSpec
from roadtest.spec.world import WorldSpec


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
    repeats: int = Field(1, ge=1)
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
