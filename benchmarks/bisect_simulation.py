"""How often `bisect` names the reply that doomed a trial, and what it spends, on seeded, generated failures.

    python -m benchmarks.bisect_simulation [--failures N] [--seed S]

The failures go through the product's own search. Only the continuations are simulated: a failure has 5 to 20 replies,
and a pass chance for each number of replies kept. Exits 1 if any target is missed.
"""

import argparse
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from roadtest.runner.probes.bisect_search import Search

MIN_NAMED, MAX_WRONG = 0.9, 0.05


class Failure(NamedTuple):
    chances: list[float]
    """The pass chance of a continuation that keeps 0, 1, 2... replies."""
    planted: int | None


def planted(rng: random.Random, before: tuple[float, float], after: tuple[float, float], drift: float = 0) -> Failure:
    """One reply drops the chance from the range `before` to `after`. Each earlier one moves it by up to `drift`."""
    replies = rng.randint(5, 20)
    step, chances = rng.randint(1, replies), [rng.uniform(*before)]
    while len(chances) < step:
        chances.append(min(max(chances[-1] + rng.uniform(-drift, drift), before[0]), before[1]))
    return Failure([*chances, *[rng.uniform(*after)] * (replies - step), 0], step)


def level(rng: random.Random, chance: float) -> Failure:
    """No reply matters: the task never passes, or a flaky tool decides."""
    return Failure([chance] * (rng.randint(5, 20) + 1), None)


@dataclass(frozen=True)
class Kind:
    name: str
    generate: Callable[[random.Random], Failure]
    min_named: float = 0


KINDS = [
    Kind("0.3 to 0.95, then 0", lambda rng: planted(rng, (0.3, 0.95), (0, 0)), MIN_NAMED),
    Kind("0.3 to 0.95, then up to 0.1", lambda rng: planted(rng, (0.3, 0.95), (0, 0.1)), MIN_NAMED),
    Kind("the same, drifting by 0.15 a reply", lambda rng: planted(rng, (0.3, 0.95), (0, 0.1), 0.15), MIN_NAMED),
    Kind("0.1 to 0.3, then up to 0.05", lambda rng: planted(rng, (0.1, 0.3), (0, 0.05))),
    Kind("never passes", lambda rng: level(rng, 0)),
    Kind("0.1 to 0.9 throughout", lambda rng: level(rng, rng.uniform(0.1, 0.9))),
]


class Result(NamedTuple):
    named: float
    wrong: float
    trials: float
    live_calls: float


def bisect(failure: Failure, rng: random.Random) -> Result:
    replies, live_calls = len(failure.chances) - 1, []

    def run(kept: Sequence[int]) -> list[bool]:
        live_calls.extend(replies - each for each in kept)
        return [rng.random() < failure.chances[each] for each in kept]

    search = Search(replies, run)
    found = search.run() == "found"
    right = search.proposed == failure.planted
    return Result(found and right, found and not right, len(live_calls), sum(live_calls))


def simulate(kind: Kind, failures: int, seed: int) -> Result:
    """The means over that many failures."""
    rng = random.Random(f"{seed} {kind.name}")
    return Result(*map(fmean, zip(*(bisect(kind.generate(rng), rng) for _ in range(failures)), strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--failures", type=int, default=2000, help="generated failures of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Pass chance | Planted step named | Wrong step named | Trials | Live calls | Targets |")
    missed = False
    for kind in KINDS:
        mean = simulate(kind, options.failures, options.seed)
        met = mean.named >= kind.min_named and mean.wrong <= MAX_WRONG
        figures = f"{mean.named:.1%} | {mean.wrong:.1%} | {mean.trials:.0f} | {mean.live_calls:.0f}"
        print(f"| {kind.name} | {figures} | {'met' if met else 'MISSED'} |", flush=True)
        missed = missed or not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
