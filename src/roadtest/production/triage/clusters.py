"""Groups bad cases by their most serious failure. It takes trials one at a time, and keeps none in memory."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any, Final

from roadtest.analysis.slices import natural_order, slice_name
from roadtest.analysis.traffic import start_of
from roadtest.core.escape import one_line
from roadtest.core.jsonio import digest
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import Trace
from roadtest.core.trial import Safety, Trial
from roadtest.production.triage.failure_causes import FailureCause, Kind, pattern_of, user_words
from roadtest.store import Store
from roadtest.store.labels import Labels
from roadtest.store.store import origin_of

_MAX_CLUSTERS: Final = 1000
_MAX_PATHS: Final = 200
_OTHERS: Final = 4
_REST: Final = Text("other causes", "其他原因")


@dataclass(frozen=True, slots=True)
class Cluster:
    id: str
    """Depends only on the cause, so it is the same in every period and as the cluster grows."""
    kind: Kind
    summary: Text
    safety: Safety | None
    size: int
    """Traces, duplicates included."""
    distinct: int
    """Traces that differ in more than ids and numbers."""
    representative: str
    opening: str | None
    """What the representative's user said first."""
    path: tuple[str, ...]
    """The tools that the representative called."""
    others: tuple[str, ...]
    """A trial for each of the next most common paths."""
    also: tuple[tuple[Text, int], ...]
    """Further causes, and how many of the traces have each."""
    versions: tuple[tuple[str, int], ...]
    """Each version, with how many of the traces it made."""
    last_seen: datetime | None
    confirmed: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "size": self.size,
            "summary": self.summary.en,
            "representative": self.representative,
            "kind": self.kind,
            "safety": self.safety,
            "distinct": self.distinct,
            "others": list(self.others),
            "also": [{"summary": cause.en, "size": size} for cause, size in self.also],
            "versions": dict(self.versions),
            "last_seen": self.last_seen and self.last_seen.isoformat(),
            "confirmed": self.confirmed,
        }


@dataclass(frozen=True, slots=True, order=True)
class _Example:
    """A candidate for a cluster's representative. Complete traces sort first, and then short ones."""

    incomplete: bool
    steps: int
    position: int
    id: str
    opening: str | None
    path: tuple[str, ...]


@dataclass(slots=True)
class _Group:
    size: int = 0
    seen: set[int] = field(default_factory=set)
    paths: Counter[int] = field(default_factory=Counter)
    examples: dict[int, _Example] = field(default_factory=dict)
    also: Counter[Text] = field(default_factory=Counter)
    versions: Counter[str] = field(default_factory=Counter)
    last_seen: datetime | None = None

    def add(self, trial: Trial, others: list[FailureCause]) -> None:
        trace, words = trial.trace, user_words(trial.trace)
        self.size += 1
        self.versions[slice_name(trial, "version")] += 1
        if moment := start_of(trial):
            self.last_seen = max(moment, self.last_seen or moment)
        self.seen.add(_likeness(trace))
        self.also.update(each.cause for each in others if each.cause in self.also or len(self.also) < _MAX_PATHS)
        tools = tuple(call.tool for call in trace.calls)
        key = hash(tuple(tool for tool, _ in groupby(tools)))
        if key in self.paths or len(self.paths) < _MAX_PATHS:
            whole = bool(words) and trace.calls_known and all(call.captured == "result" for call in trace.calls)
            opening = one_line(words[0][:400], 200) if words else None
            example = _Example(not whole, len(words) + len(tools), self.size, trial.id, opening, tools)
            self.paths[key] += 1
            self.examples[key] = min(example, self.examples.get(key, example))

    def cluster(self, failure: FailureCause) -> Cluster:
        ranked = sorted((each.incomplete, -self.paths[key], each) for key, each in self.examples.items())
        best = ranked[0][2]
        return Cluster(
            id=cluster_id(failure),
            kind=failure.kind,
            summary=failure.cause,
            safety=failure.safety,
            size=self.size,
            distinct=len(self.seen),
            representative=best.id,
            opening=best.opening,
            path=best.path,
            others=tuple(each.id for *_, each in ranked[1 : _OTHERS + 1]),
            also=tuple(self.also.most_common(3)),
            versions=tuple((name, self.versions[name]) for name in sorted(self.versions, key=natural_order)),
            last_seen=self.last_seen,
        )


def cluster_id(failure: FailureCause) -> str:
    return digest([failure.kind, failure.cause.en, failure.safety])


class Confirmations:
    """Which of a run's clusters people have confirmed.

    Confirming a cluster labels one of its traces `fail`, and records that trace under the cluster's id. The cluster
    stays confirmed for as long as the label stands, wherever the trace goes afterwards.
    """

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._prefix = store, f"confirmed:{origin_of(run)}:"
        self.trials = {each.trial for each in Labels(store, run).all() if each.verdict == "fail"}

    def record(self, cluster: str, trial: str) -> None:
        self._store.set_setting(self._prefix + cluster, trial)

    def holds_for(self, cluster: Cluster) -> bool:
        if cluster.representative in self.trials:
            return True
        return bool(self.trials) and self._store.setting(self._prefix + cluster.id) in self.trials


def _likeness(trace: Trace) -> int:
    calls = [(call.tool, call.error and call.error.code) for call in trace.calls]
    return hash((*(pattern_of(words[:500].casefold()) for words in user_words(trace)), *calls))


class Clusters:
    def __init__(self) -> None:
        self._groups: dict[FailureCause, _Group] = {}

    def add(self, trial: Trial, causes: list[FailureCause]) -> None:
        key = causes[0]
        if key not in self._groups and len(self._groups) >= _MAX_CLUSTERS:
            key = FailureCause(key.kind, _REST, key.safety)
        self._groups.setdefault(key, _Group()).add(trial, causes[1:])

    def largest_first(self) -> list[Cluster]:
        clusters = (group.cluster(failure) for failure, group in self._groups.items())
        return sorted(clusters, key=lambda each: (-each.size, each.safety is None, each.summary.en))
