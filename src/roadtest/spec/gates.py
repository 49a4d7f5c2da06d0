"""What a run must show before a release may go."""

from typing import Self

from pydantic import Field, model_validator

from roadtest.core.run import Tier
from roadtest.spec.base import Name, Spec
from roadtest.spec.judge import Trust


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
