"""The search behind `bisect`: a noisy binary search for the reply after which a failed trial no longer recovers.

A continuation keeps the trial's first replies, and runs the rest live. The search only proposes a reply. That reply is
named if fresh continuations, which had no part in proposing it, pass clearly more often without it than with it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, product
from typing import Literal

from msgspec import Struct

from roadtest.analysis.significance import Stratum, fisher_p_value

Continue = Callable[[Sequence[int]], Sequence[bool | None]]
"""Runs one continuation for each number of replies to keep, and says whether it passed. None if it was not scored."""

Ending = Literal["found", "no_clear_drop", "never_passes", "unscored"]

MAX_TRIALS = 200
_ROUND = 3
"""The continuations that the search runs at once."""
_TRIES_FROM_START = 21
"""A task that passes one time in five fails this often in a row with a chance below 1%."""
_MAX_UNSCORED_ROUNDS = 2

# The pass chances that the search considers, before the reply and after it.
_CHANCES = list(product((0.2, 0.35, 0.5, 0.7, 0.9), (0.005, 0.04, 0.1)))
_SURE = 0.9
_MAX_SEARCH_ROUNDS = 16

_MAX_PROPOSALS = 3
_LOOKS = (5, 8, 12, 18, 26, 36)
"""The fresh continuations on each side at which the confirmation is tested."""
_LEVEL = 0.01
_DROP = 3
"""A clear drop divides the pass rate by at least this much."""


class Count(Struct):
    passed: int = 0
    trials: int = 0

    @property
    def rate(self) -> float:
        return self.passed / self.trials if self.trials else 0.0

    def add(self, passed: bool) -> None:
        self.passed += passed
        self.trials += 1

    def likelihood(self, chance: float) -> float:
        return chance**self.passed * (1 - chance) ** (self.trials - self.passed)


class _Unscored(Exception):
    """Continuations keep giving no verdict, as in an outage or at the spending cap."""


class Search:
    """One search among the first `replies` replies of a failed trial."""

    def __init__(self, replies: int, run: Continue) -> None:
        self.counts: defaultdict[int, Count] = defaultdict(Count)
        """All scored continuations, by the number of replies that they kept."""
        self.proposed: int | None = None
        """The last reply that was put to the test, counted from 1. It is the answer only if `run` says `found`."""
        self.before, self.after = Count(), Count()
        """The fresh continuations of that test: those without the reply, and those with it."""
        self._replies, self._continue = replies, run
        self._started = self._unscored_rounds = 0

    def run(self) -> Ending:
        try:
            if not self._find_a_pass():
                return "never_passes"
            for _ in range(_MAX_PROPOSALS):
                if self._confirm(self._propose()):
                    return "found"
        except _Unscored:
            return "unscored"
        return "no_clear_drop"

    def _find_a_pass(self) -> bool:
        """Keeps fewer and fewer replies until some continuation passes."""
        kept = self._replies
        while self.counts[0].trials < _TRIES_FROM_START:
            kept //= 2
            if any(self._sample([kept] * _ROUND)):
                return True
            if self._started >= MAX_TRIALS:
                raise _Unscored
        return False

    def _propose(self) -> int:
        """Samples where the chances of the replies split in half, until one reply stands out."""
        for _ in range(_MAX_SEARCH_ROUNDS):
            chances = self._posterior()
            if max(chances) >= _SURE or self._started + _ROUND > MAX_TRIALS:
                break
            up_to = list(accumulate(chances))
            self._sample([min(range(1, self._replies), key=lambda kept: abs(up_to[kept - 1] - 0.5))] * _ROUND)
        chances = self._posterior()
        return chances.index(max(chances)) + 1

    def _confirm(self, reply: int) -> bool:
        """Tests the reply with fresh continuations on both sides, and stops as soon as the answer is plain."""
        for look, (done, size) in enumerate(zip((0, *_LOOKS), _LOOKS, strict=False)):
            sides = [reply - 1, reply] * (size - done)
            if self._started + len(sides) > MAX_TRIALS:
                return False
            if not look:
                self.proposed, self.before, self.after = reply, Count(), Count()
            for kept, passed in zip(sides, self._sample(sides), strict=True):
                if passed is not None:
                    (self.after if kept == reply else self.before).add(passed)
            chance = self._posterior()[reply - 1]
            if chance >= _SURE and _is_clear_drop(self.before, self.after):
                return True
            if chance < 0.5 or (self.after.passed >= 4 and self.after.rate * 2 > self.before.rate):
                return False
        return False

    def _sample(self, kept: Sequence[int]) -> Sequence[bool | None]:
        results = self._continue(kept)
        self._started += len(kept)
        for each, passed in zip(kept, results, strict=True):
            if passed is not None:
                self.counts[each].add(passed)
        self._unscored_rounds = self._unscored_rounds + 1 if set(results) == {None} else 0
        if self._unscored_rounds >= _MAX_UNSCORED_ROUNDS:
            raise _Unscored
        return results

    def _posterior(self) -> list[float]:
        """For each reply, the chance that the pass rate drops there, if it drops once."""
        counts = [self.counts.get(kept, Count()) for kept in range(self._replies + 1)]
        passed, trials = sum(each.passed for each in counts), sum(each.trials for each in counts)
        before, weights = Count(), []
        for each in counts[:-1]:
            before = Count(before.passed + each.passed, before.trials + each.trials)
            after = Count(passed - before.passed, trials - before.trials)
            weights.append(sum(before.likelihood(high) * after.likelihood(low) for high, low in _CHANCES))
        total = sum(weights)
        return [weight / total for weight in weights]


def _is_clear_drop(before: Count, after: Count) -> bool:
    if not (before.trials and after.trials) or after.rate * _DROP > before.rate:
        return False
    return fisher_p_value(Stratum(before.passed, before.trials, after.passed, after.trials)) <= _LEVEL
