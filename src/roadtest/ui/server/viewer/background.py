"""Computes and caches values that need every trace of a run, such as its report, so that no page waits long.

A small run is computed during the request. A large one is computed in a child process, and until that ends, pages
get the previous value marked as stale, or none.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Final, Generic, TypeVar

from cachetools import LRUCache

from roadtest.analysis import Report
from roadtest.core.errors import InputError, describe
from roadtest.core.run import Run, now_text
from roadtest.core.text import Text
from roadtest.release.calibration_records import current_trust
from roadtest.release.history import cached_report, report_of
from roadtest.store import Store
from roadtest.store.browsing import has_more_than, revision_of

T = TypeVar("T")

MAX_INLINE_TRIALS: Final = 1000
_MAX_ENTRIES: Final = 100
_COOLDOWN_FACTOR: Final = 2
"""For a run that keeps changing, the pause between two computations, as a multiple of the time that one took."""
_stopping = threading.Event()
_log = logging.getLogger("roadtest.serve")


@dataclass(frozen=True, slots=True)
class Cached(Generic[T]):
    """A value from the cache. It is None while the first computation is still running."""

    value: T | None
    stale_since: str | None = None
    """When the value was computed, if the run has changed since."""


@dataclass(frozen=True, slots=True)
class _Result:
    revisions: tuple[int, ...]
    value: Any
    at: str = field(default_factory=now_text)
    retry_at: float = 0.0


class ReportCache:
    """Caches values computed from runs, and computes one again when its runs change."""

    def __init__(self) -> None:
        self._results = LRUCache[Hashable, _Result](_MAX_ENTRIES)
        self._busy: set[Hashable] = set()
        self._lock, self._one_at_a_time = threading.Lock(), threading.Lock()

    def report(self, store: Store, run: Run, *, defer: bool = False) -> Cached[Report]:
        """Returns a run's report. With `defer`, even a small run is computed in the background."""
        key, revisions = _key(store, report_of, [run]), (revision_of(store, run),)
        known = self._get(key)
        if (known is None or known.revisions != revisions) and (report := cached_report(store, run)):
            self._keep(key, _Result(revisions, report))
        return self.compute(store, report_of, [run], defer=defer)

    def compute(
        self, store: Store, work: Callable[..., T], runs: Sequence[Run], *args: Hashable, defer: bool = False
    ) -> Cached[T]:
        """Returns `work(store, *runs, *args)`, from the cache if the runs have not changed."""
        key = _key(store, work, runs, *args)
        revisions = tuple(revision_of(store, run) for run in runs)
        known = self._get(key)
        current = known is not None and known.revisions == revisions
        if not (current or defer or any(has_more_than(store, run, MAX_INLINE_TRIALS) for run in runs)):
            known, current = _Result(revisions, work(store, *(store.find(run.id) for run in runs), *args)), True
            self._keep(key, known)
        failed = known is not None and isinstance(known.value, InputError)
        if known is None or ((failed or not current) and time.monotonic() >= known.retry_at):
            self._start(key, lambda: self._compute(store, work, runs, args))
        if known is not None and failed:
            raise InputError(*known.value.problems)
        return Cached(None) if known is None else Cached(known.value, None if current else known.at)

    def _compute(self, store: Store, work: Callable[..., Any], runs: Sequence[Run], args: Sequence[Any]) -> _Result:
        at, began, revisions = now_text(), time.monotonic(), tuple(revision_of(store, run) for run in runs)
        try:
            value = run_in_subprocess(store, work, *(store.find(run.id) for run in runs), *args)
        except InputError as error:
            value = error
        now = time.monotonic()
        return _Result(revisions, value, at, now + (now - began) * _COOLDOWN_FACTOR)

    def _start(self, key: Hashable, make: Callable[[], _Result]) -> None:
        """Runs `make` on a background thread and caches its result, unless this key is already being computed."""

        def work() -> None:
            try:
                with self._one_at_a_time:
                    self._keep(key, make())
            except (InputError, OSError) as error:
                _log.error("the report of a run could not be computed: %s", describe(error))
            finally:
                self._busy.discard(key)

        with self._lock:
            if key not in self._busy and len(self._busy) < _MAX_ENTRIES:
                self._busy.add(key)
                threading.Thread(target=work, daemon=True).start()

    def _get(self, key: Hashable) -> _Result | None:
        with self._lock:
            return self._results.get(key)

    def _keep(self, key: Hashable, result: _Result) -> None:
        with self._lock:
            self._results[key] = result


def _key(store: Store, work: Callable[..., Any], runs: Sequence[Run], *args: Hashable) -> Hashable:
    """Trust in the judge is part of the key, so that not even a stale value shows trust that has been lost."""
    return (work, *((run.id, current_trust(store, run)) for run in runs), *args)


def run_in_subprocess(store: Store, work: Callable[..., T], *args: Any) -> T:
    """Calls the module-level function `work(store, *args)` in a new process.

    In a thread, reading a large run would hold the GIL and slow the receiver, and loading another suite would mix its
    modules with those of the server's suite.
    """
    url = store.database.url
    location = url.database if url.get_backend_name() == "sqlite" else url.render_as_string(hide_password=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up_child) as pool:
        try:
            return pool.submit(_call_with_store, location, work, args).result()
        except InputError:
            raise
        except BaseException:  # a bug, a crash, or `sys.exit` in the suite's code
            if not _stopping.is_set():
                _log.exception("a background computation failed")
            en = "roadtest could not compute this; the server's log has the details"
            raise InputError(Text(en, "roadtest 未能算出此结果，详情见服务器日志")) from None


def stop_subprocesses() -> None:
    """Kills the computations in progress, which Python would otherwise wait for at exit."""
    _stopping.set()
    for child in multiprocessing.active_children():
        child.kill()


def _call_with_store(location: str | None, work: Callable[..., T], args: Sequence[Any]) -> T:
    with Store(location, create=False) as store:
        return work(store, *args)


def _set_up_child() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl-C
    os.dup2(2, 1)  # what a suite's code prints goes to the log
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
