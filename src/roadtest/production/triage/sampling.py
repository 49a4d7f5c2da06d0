"""A sample of ordinary traffic in which rare and risky kinds of conversation are not outnumbered by common ones."""

import hashlib
from bisect import insort
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Final, Literal

from roadtest.core.tools import ToolInfo
from roadtest.core.trial import Trial
from roadtest.production.triage.failure_causes import user_words, writes

Length = Literal["short", "medium", "long"]

_SHORT: Final = 3
_MEDIUM: Final = 9
_SAFE: Final = ("none", "reads", "low", "unknown")


@dataclass(frozen=True, slots=True)
class Stratum:
    intent: str | None
    tools: tuple[str, ...]
    length: Length
    risk: str


@dataclass(frozen=True, slots=True)
class Draw:
    stratum: Stratum
    size: int
    """How many traces the stratum has."""
    trials: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self.stratum), "size": self.size, "trials": list(self.trials)}


def stratum_of(trial: Trial, tools: Mapping[str, ToolInfo]) -> Stratum:
    calls = trial.trace.calls
    moves = len(calls) + len(user_words(trial.trace))
    intent = trial.metadata.get("intent") or trial.task or next(iter(trial.tags), None)
    idle = "none" if trial.trace.calls_known else "unknown"
    risk = "writes" if any(writes(call, tools) for call in calls) else "reads" if calls else idle
    return Stratum(
        intent=None if intent is None else str(intent),
        tools=tuple(sorted({call.tool for call in calls})),
        length="short" if moves <= _SHORT else "medium" if moves <= _MEDIUM else "long",
        risk=str(trial.metadata.get("risk") or risk),
    )


class Sampler:
    """Keeps, for each stratum, the ids whose seeded hashes are least. The order of the trials does not matter."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._counts: Counter[Stratum] = Counter()
        self._least: dict[Stratum, list[tuple[bytes, str]]] = {}

    def add(self, id: str, stratum: Stratum) -> None:
        self._counts[stratum] += 1
        least = self._least.setdefault(stratum, [])
        insort(least, (hashlib.sha256(f"{self._seed}/{id}".encode("utf-8", "surrogatepass")).digest()[:8], id))
        del least[self._size :]

    @property
    def strata(self) -> int:
        return len(self._counts)

    def draws(self) -> list[Draw]:
        """Draws one trace from each stratum, riskiest and largest first, and the rest in proportion to size."""
        counts = self._counts
        ranked = sorted(counts, key=lambda each: (each.risk in _SAFE, -counts[each], self._least[each][0]))
        shares = dict.fromkeys(ranked[: self._size], 1)
        for _ in range(min(self._size, counts.total()) - len(shares)):
            open_ones = (each for each in shares if shares[each] < counts[each])
            shares[max(open_ones, key=lambda each: counts[each] / (2 * shares[each] + 1))] += 1
        return [
            Draw(each, counts[each], tuple(id for _, id in self._least[each][:share])) for each, share in shares.items()
        ]
