"""The text by which a trial is found, and the thread that keeps the search index up to date."""

import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Finding, Trial
from roadtest.store import Store
from roadtest.store.search import Matches, SearchIndex
from roadtest.ui.report import figures, words
from roadtest.ui.report.timeline import Entry, finding_badge, timeline
from roadtest.ui.server.viewer import background

MAX_UNINDEXED: Final = 5000
"""A search reads this many trials that the index lacks. With more, it says how far the index has got."""
PAUSE_SECONDS: Final = 2.0
_RETRY_SECONDS: Final = 30.0
_ROUND_TRIALS: Final = 50_000
"""After this many trials, the indexer looks again at which run needs it most."""
_log = logging.getLogger("roadtest.serve")

_Block = list[Text | str]
"""Pieces of text that stand together on a trial's page, such as a call with its result and findings."""


class Search:
    """Searches a store, and indexes it in the background."""

    def __init__(self, store: Store) -> None:
        self._store, self._index = store, SearchIndex(store, text_of)
        self._done: dict[str, int] = {}
        """The revision at which each run was last seen to be indexed in full."""
        self._last_searched: str | None = None
        self._failing = False

    def find(self, run: Run, phrase: str) -> Matches:
        """Finds a run's trials. If the index cannot be written, as in a read-only store, it reads all the rest."""
        self._last_searched = run.id
        return self._index.find(run, phrase, None if self._failing else MAX_UNINDEXED)

    @contextmanager
    def indexing(self) -> Iterator[None]:
        """Keeps the index up to date until the block ends."""
        stop = threading.Event()
        thread = threading.Thread(target=self._keep_up, args=(stop,), name="roadtest-index", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(1)

    def _keep_up(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            try:
                pause = 0 if self._index_a_round() == _ROUND_TRIALS else PAUSE_SECONDS
                self._failing = False
            except Exception as error:
                if not (self._failing or stop.is_set()):
                    is_bug = not isinstance(error, InputError)
                    _log.warning("searches will be slow, as indexing failed: %s", error, exc_info=is_bug)
                self._failing, pause = True, _RETRY_SECONDS

    def _index_a_round(self) -> int:
        """Indexes waiting trials, first of the run searched last and then of the newest. Returns how many."""
        revisions, work, count = self._index.revisions(), list[tuple[Run, int]](), 0
        changed = [id for id, revision in revisions.items() if self._done.get(id) != revision]
        for id in sorted(changed, key=lambda id: id != self._last_searched):
            if not (backlog := self._index.backlog(id)):
                self._done[id] = revisions[id]
            elif share := min(backlog, _ROUND_TRIALS - count):
                work.append((self._store.find(id), share))
                count += share
        if count > background.MAX_INLINE_TRIALS:
            background.run_in_subprocess(self._store, index_runs, work)
        else:
            index_runs(self._store, work)
        return count


def index_runs(store: Store, work: Sequence[tuple[Run, int]]) -> None:
    """Indexes the given number of trials of each run."""
    for run, count in work:
        SearchIndex(store, text_of).update(run, count)


def text_of(run: Run, trial: Trial) -> str:
    """Returns what a trial's page says of it, uncut and in the page's order, so that a copied passage is found.

    The English comes first, and then each block that reads otherwise in Chinese. The index keeps this text, so a
    change here reaches old trials only through a migration that empties `search_texts`.
    """
    blocks = list(_blocks(run, trial))
    english, chinese = ([_said(block, lang) for block in blocks] for lang in ("en", "zh"))
    return "\n".join([*english, *(zh for en, zh in zip(english, chinese, strict=True) if zh != en)])


def _said(block: _Block, lang: Lang) -> str:
    return " ".join([each if isinstance(each, str) else each.say(lang) for each in block])


def _blocks(run: Run, trial: Trial) -> Iterator[_Block]:
    trace, task = trial.trace, trial.task or ""
    yield [trial.id, words.VERDICTS[trial.verdict].text]
    yield ["" if task in trial.id else task, (task in run.tasks and run.tasks[task].intent) or ""]
    yield from _timeline_blocks(trial, None)
    yield [str(each) for each in trace.state.changes] if trace.state else []
    for number in range(1, len(trial.attempts) + 1):
        yield from _timeline_blocks(trial, number)
    for each in trial.findings:  # as the list beside the timeline has them
        call = Text(f"call {each.call}", f"第 {each.call} 次调用") if each.call and each.attempt is None else ""
        yield [finding_badge(each).text, call, each.cause or each.text]
    yield from ([check.reason_text or ""] for check in trial.checks if check.reason)
    yield [trace.origin.place or "", trace.origin.version or ""] if trace.origin else []
    yield [f"{name}: {value}" for name, value in trace.signals.items()]
    yield [*_escaped_strings([[call.args, call.result] for call in trace.calls])]


def _timeline_blocks(trial: Trial, attempt: int | None) -> Iterator[_Block]:
    line = timeline(trial, attempt, chars=sys.maxsize)
    yield from map(_entry_block, line.entries)
    yield from map(_finding_block, line.findings)
    yield [*line.notes]


def _entry_block(entry: Entry) -> _Block:
    block: _Block = [entry.title, *(mark.text for mark in entry.marks)]
    if entry.seconds and entry.seconds >= 0.001:
        block.append(figures.seconds(entry.seconds))
    if entry.body:
        block += ["→", entry.body]
    if entry.hidden:
        block += [words.HIDDEN, words.COLON, entry.hidden]
    return block + [piece for each in entry.findings for piece in _finding_block(each)]


def _finding_block(finding: Finding) -> _Block:
    return [finding_badge(finding).text, finding.text, words.DIFF_KEY if finding.diff else "", *finding.diff]


def _escaped_strings(value: object) -> Iterator[str]:
    """Yields the strings in a JSON value that a page shows with escapes, so that they are also found as written."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _escaped_strings(each)
    elif isinstance(value, str) and ('"' in value or "\\" in value or not value.isprintable()):
        yield value
