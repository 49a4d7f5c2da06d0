"""How often `online --compare` is wrong, on seeded, simulated canaries.

    python -m benchmarks.canary_simulation [--canaries N] [--seed S]

Each canary is looked at 30 times as its traffic grows, through the product's own tests. Exits 1 if equal versions raise
a false alarm, or a version that is worse by the margin is passed, in more than 5% of canaries.
"""

import argparse
import random
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

from roadtest.analysis.canary import ALPHA, Limits, statuses
from roadtest.analysis.counts import SCALE
from roadtest.analysis.signals import SignalSum
from roadtest.analysis.traffic import RATES, RuleCounts, Share, VersionData

LOOKS, BASELINE_STEP, CANDIDATE_STEP = 30, 300, 100
USUAL = {
    "safety_event_rate": 0.0,
    "rule_breach_rate": 0.02,
    "crash_rate": 0.01,
    "tool_error_rate": 0.05,
    "thumbs_down_rate": 0.03,
    "takeover_rate": 0.05,
    "latency": 5.0,
    "tokens": 4000.0,
    "cost": 0.01,
}
"""The baseline's rates, and the medians of its amounts, which are log-normal."""
SPREAD = 0.5
SCENARIOS: dict[str, dict[str, float]] = {
    "equal": {},
    "safety events 0% to 2%": {"safety_event_rate": 0.02},
    "rule breaches 2% to 7%": {"rule_breach_rate": 0.07},
    "crashes 1% to 10%": {"crash_rate": 0.10},
    "thumbs down 3% to 8%": {"thumbs_down_rate": 0.08},
    "latency +50%": {"latency": 7.5},
    "cost doubled": {"cost": 0.02},
}


@dataclass
class Version:
    truth: dict[str, float]
    rng: random.Random
    traces: int = 0
    hits: Counter[str] = field(default_factory=Counter)
    amounts: dict[str, list[float]] = field(default_factory=lambda: {"latency": [], "tokens": [], "cost": []})

    def grow(self, n: int) -> VersionData:
        self.traces += n
        for name, value in self.truth.items():
            if name in self.amounts:
                self.amounts[name] += (value * self.rng.lognormvariate(0, SPREAD) for _ in range(n))
                self.amounts[name].sort()
            else:
                self.hits[name] += sum(self.rng.random() < value for _ in range(n))
        shares = {name: Share(hits, self.traces - hits) for name, hits in self.hits.items()}
        shares["completion_rate"] = shares["crash_rate"]
        return VersionData(
            name="",
            traces=self.traces,
            rules=RuleCounts(),
            rates={name: shares.get(name, Share()) for name in RATES},
            amounts=dict(self.amounts),
            signals={name: SignalSum(self.traces, self.hits[name] * SCALE) for name in shares.keys() - set(RATES)},
        )


def watch(changes: dict[str, float], rng: random.Random) -> tuple[int | None, int | None]:
    """Returns the candidate's traces at its first "worse", and at any "not worse" before that."""
    old, new, limits, passed = Version(USUAL, rng), Version(USUAL | changes, rng), Limits(), None
    for _ in range(LOOKS):
        found = statuses(old.grow(BASELINE_STEP), new.grow(CANDIDATE_STEP), limits)
        if "regressed" in found:
            return new.traces, passed
        if "inconclusive" not in found:
            passed = passed or new.traces
    return None, passed


def summary(sizes: list[int], canaries: int) -> str:
    return f"{len(sizes) / canaries:6.1%}" + (f" (median {statistics.median(sizes):,.0f} traces)" if sizes else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--canaries", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    missed = False
    for name, changes in SCENARIOS.items():
        rng = random.Random(f"{options.seed} {name}")
        results = [watch(changes, rng) for _ in range(options.canaries)]
        worse, passed = ([size for size in sizes if size] for sizes in zip(*results, strict=True))
        print(
            f"{name:24} worse {summary(worse, len(results)):32} not worse {summary(passed, len(results))}", flush=True
        )
        missed |= len(passed if changes else worse) > ALPHA * len(results)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
