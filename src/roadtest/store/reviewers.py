"""Who a browser's reviewer is, and moving that browser's labels when the name changes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Final
from unicodedata import normalize

from sqlalchemy import ColumnElement, select

from roadtest.core.run import Run
from roadtest.store.labels import LOCK, Labels
from roadtest.store.schema import labels, reviewers
from roadtest.store.store import Store

ANONYMOUS: Final = "anonymous-"


@dataclass(frozen=True, slots=True)
class Reviewer:
    """A person who labels. Browsers that give the same name are one reviewer."""

    given_name: str = ""
    browser: str = ""

    @property
    def name(self) -> str:
        """The name on their labels."""
        return self.given_name or self.anonymous_name

    @property
    def anonymous_name(self) -> str:
        """The lasting name of a browser that has given none."""
        return ANONYMOUS + self.browser[:8] if self.browser else ""


def stored_reviewer(store: Store, browser: str) -> Reviewer | None:
    """Returns a browser's reviewer, or None if it has never given or cleared a name."""
    with store.database.reading() as db:
        name = db.scalar(select(reviewers.c.name).where(reviewers.c.browser == browser))
    return None if name is None else Reviewer(name, browser)


def spelt_as_among(name: str, names: Collection[str]) -> str:
    """Returns the one of `names` that differs from this name only in case or in how it was typed, or else this name."""
    if name in names:
        return name
    wanted = normalize("NFKC", name).casefold()
    return next((each for each in sorted(names) if normalize("NFKC", each).casefold() == wanted), name)


def rename(store: Store, browser: str, name: str) -> Reviewer:
    """Gives a browser a name, or none, and moves its labels in every run to that name."""
    with store.database.exclusive(LOCK), store.database.writing() as db:
        others = select(labels.c.reviewer).where(labels.c.browser != browser)
        taken = set(db.scalars(others.union(select(reviewers.c.name).where(reviewers.c.browser != browser))))
        name = spelt_as_among(name, taken)
        reviewer = Reviewer(name, browser)
        db.execute(store.database.upsert(reviewers), {"browser": browser, "name": name})
        _move(store, (labels.c.browser == browser) & (labels.c.reviewer != reviewer.name), reviewer)
    return reviewer


def adopt_named_labels(store: Store, reviewer: Reviewer) -> None:
    """Ties the labels that bear a reviewer's name and have no browser to the reviewer's browser."""
    _move(store, (labels.c.browser == "") & (labels.c.reviewer == reviewer.name), reviewer)


def adopt_nameless_labels(store: Store, run: Run, reviewer: Reviewer) -> None:
    """Makes a run's labels that name nobody the reviewer's own."""
    Labels(store, run).move(labels.c.reviewer == "", reviewer.name, reviewer.browser)


def _move(store: Store, condition: ColumnElement[bool], reviewer: Reviewer) -> None:
    with store.database.reading() as db:
        origins = db.scalars(select(labels.c.run_id).where(condition).distinct()).all()
    for origin in origins:
        Labels(store, origin).move(condition, reviewer.name, reviewer.browser)
