"""How often the gate is wrong, on seeded, simulated suites.

    python -m benchmarks.gate_simulation [--suites N] [--seed S]

Each task has a pass chance drawn from a Beta distribution, and one of six tags. The pass counts go through the
product's own comparison, confirmation rounds and decision. Exits 1 if any target is missed.
"""

import argparse
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from roadtest.analysis import Analysis
from roadtest.analysis.baseline import Baseline, BaselineTask
from roadtest.analysis.comparison import PairedRuns
from roadtest.analysis.obligations import decide
from roadtest.analysis.regressions import baseline_obligations
from roadtest.analysis.suspects import FreshTrials
from roadtest.core.run import Run, TaskInfo
from roadtest.core.trace import Trace
from roadtest.core.trial import Trial, trial_id
from roadtest.suite.spec.suite import Gates

Shape = tuple[float, float]

SHAPES: tuple[Shape, ...] = ((2, 0.6), (8, 0.5), (2, 2))
SIZES = (30, 100, 500, 2000)
TAGS = 6
CUT = 0.4
MAX_FALSE_BLOCKS, MIN_PASSES, MIN_DETECTION, MIN_COVERAGE = 0.05, 0.9, 0.84, 0.93

_RUN = Run(kind="run", status="complete")
_GATES = Gates()


@dataclass(frozen=True)
class Figure:
    what: str
    shape: Shape
    tasks: int
    repeats: int
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def missed(self) -> bool:
        return self.value < (self.least or 0) or (self.most is not None and self.value > self.most)

    def __str__(self) -> str:
        target = f"at least {self.least:.0%}" if self.least else "" if self.most is None else f"at most {self.most:.1%}"
        value = f"{self.value:.2f}" if self.what.startswith("extra") else f"{self.value:.1%}"
        line = f"{self.what:<34}Beta{self.shape!s:<10}{self.tasks:>6}{self.repeats:>9}{value:>8}  {target}"
        return line + ("  MISSED" if self.missed else "")


def passes(chance: float, trials: int, rng: random.Random) -> int:
    return sum(rng.random() < chance for _ in range(trials))


def play(chances: dict[str, float], repeats: int, rng: random.Random) -> Baseline:
    """Simulates one run's pass counts."""
    tasks = {
        task: BaselineTask(tags=[f"s{index % TAGS}"], passes=passes(chance, repeats, rng), scored=repeats)
        for index, (task, chance) in enumerate(chances.items())
    }
    return Baseline(schema_version=1, run="simulated", tasks=tasks)


def release(shape: Shape, size: int, repeats: int, cut: float, rng: random.Random) -> tuple[str, int]:
    """Gates a candidate whose first tag passes `cut` times as often, as `run --baseline` does.

    Returns the decision, and how many confirmation trials it took.
    """
    before = {f"t{index}": rng.betavariate(*shape) for index in range(size)}
    after = {task: chance * (1 if index % TAGS else cut) for index, (task, chance) in enumerate(before.items())}
    fresh: dict[str, FreshTrials] = {}
    paired = PairedRuns(play(before, repeats, rng), play(after, repeats, rng), fresh=fresh)
    while True:
        status = decide(baseline_obligations(paired, _RUN, _GATES)).status
        spent = sum(each.trials for each in fresh.values())
        targets = paired.confirmation_targets()
        if status == "blocked" or sum(targets.values()) == spent:
            return status, spent
        for task, total in targets.items():
            done = fresh.get(task, FreshTrials())
            fresh[task] = FreshTrials(total, total, done.passes + passes(after[task], total - done.trials, rng))


def interval_covers(shape: Shape, size: int, repeats: int, rng: random.Random) -> bool:
    """Whether the interval of `pass_rate` holds the mean pass chance of all tasks that might have been drawn."""
    infos = {f"t{index}": TaskInfo(digest="-", planned=repeats) for index in range(size)}
    analysis = Analysis(Run(kind="run", status="complete", tasks=infos), gates=_GATES)
    for task in infos:
        chance = rng.betavariate(*shape)
        for repeat in range(repeats):
            verdict = "pass" if rng.random() < chance else "fail_result"
            trace = Trace(steps=[], calls_known=False)
            analysis.add(Trial(id=trial_id(task, 0, repeat), task=task, verdict=verdict, findings=[], trace=trace))
    rate = analysis.metric("pass_rate")
    return rate.low is not None and rate.high is not None and rate.low <= shape[0] / sum(shape) <= rate.high


def simulate(suites: int, seed: int, sizes: Sequence[int] = SIZES) -> Iterator[Figure]:
    rng = random.Random(f"{seed} cut")
    caught = sum(release(SHAPES[0], 30, 5, CUT, rng)[0] == "blocked" for _ in range(10 * suites))
    yield Figure("cut tag blocked", SHAPES[0], 30, 5, caught / (10 * suites), least=MIN_DETECTION)
    for size in sizes:
        for shape in SHAPES:
            for repeats in (1, 3, 5):
                rng, where = random.Random(f"{seed} same {shape} {size} {repeats}"), (shape, size, repeats)
                statuses, extra = zip(*(release(shape, size, repeats, 1, rng) for _ in range(suites)), strict=True)
                yield Figure("unchanged: blocked", *where, statuses.count("blocked") / suites, most=MAX_FALSE_BLOCKS)
                least = MIN_PASSES if repeats >= 3 else None
                yield Figure("unchanged: passed", *where, statuses.count("passed") / suites, least=least)
                yield Figure("extra trials a task", *where, sum(extra) / (suites * size))
    for size in (10, 30, 100):
        for repeats in (1, 3, 5):
            rng = random.Random(f"{seed} cover {size} {repeats}")
            covered = sum(interval_covers(SHAPES[0], size, repeats, rng) for _ in range(suites))
            yield Figure("interval covers", SHAPES[0], size, repeats, covered / suites, least=MIN_COVERAGE)


def main(description: str | None, simulation: Callable[[int, int], Iterator[Figure]]) -> int:
    """Runs a simulation from the command line and prints its figures. Returns 1 if one missed its target."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suites", type=int, default=1000, help="simulated suites for each figure, at most")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"{'':<34}{'chances':<14}{'tasks':>6}{'repeats':>9}{'value':>8}  target")
    missed = False
    for figure in simulation(options.suites, options.seed):
        print(figure, flush=True)
        missed = missed or figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(__doc__, simulate))
