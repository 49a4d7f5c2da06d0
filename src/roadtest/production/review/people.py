"""Measures how well reviewers agree with each other, and lists the trials on which they do not."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from msgspec import Struct

from roadtest.release.measurements import CELLS, cohens_kappa
from roadtest.store.labels import Label, Labels, Settlement, disagree


class ReviewerPair(Struct, frozen=True, kw_only=True):
    """Two reviewers, on the trials that both passed or failed."""

    reviewers: tuple[str, str]
    n: int
    agreed: int
    kappa: float | None
    """Cohen's. None if every verdict of both is the same."""


class PeopleAgreement(Struct, frozen=True, kw_only=True):
    """How well reviewers agree, on the trials that at least two of them passed or failed."""

    n: int
    agreed: int
    """The trials on which all of them gave one verdict."""
    settled: int
    """How many of the others have been settled."""
    pairs: list[ReviewerPair]


@dataclass(frozen=True, slots=True)
class Dispute:
    """A trial that some reviewers passed and others failed."""

    trial: str
    labels: Sequence[Label]
    settlement: Settlement | None


def people_agreement(by_trial: Mapping[str, Sequence[Label]], settled: int) -> PeopleAgreement | None:
    """Returns the agreement of reviewers' own labels, or None if no trial has two."""
    tables: defaultdict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
    n = agreed = 0
    for given in by_trial.values():
        sure = sorted((each.reviewer, each.verdict == "pass") for each in given if each.verdict != "unsure")
        if len(sure) > 1:
            n, agreed = n + 1, agreed + (not disagree(given))
        for (one, one_passed), (other, other_passed) in combinations(sure, 2):
            tables[one, other][one_passed, other_passed] += 1
    pairs = [
        ReviewerPair(
            reviewers=names,
            n=table.total(),
            agreed=table[True, True] + table[False, False],
            kappa=cohens_kappa([table[cell] for cell in CELLS]),
        )
        for names, table in sorted(tables.items())
    ]
    return PeopleAgreement(n=n, agreed=agreed, settled=settled, pairs=pairs) if n else None


def disputes(labels: Labels) -> list[Dispute]:
    """Returns the trials on which reviewers disagree, those that are not settled first."""
    settled = labels.settlements()
    found = [Dispute(id, given, settled.get(id)) for id, given in labels.by_trial().items() if disagree(given)]
    return sorted(found, key=lambda each: (each.settlement is not None, each.trial))
