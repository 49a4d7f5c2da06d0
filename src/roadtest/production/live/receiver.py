"""Take spans and signals from production into the run `live`.

`Receiver.take_spans` stores new spans and groups their traces into conversations (`live.spans`). It builds a trace for
each conversation that changed, grades it as far as is safe (`live.grading`), and stores the trial. Once the
conversation has gone silent, `Receiver.settle` grades it in full and adds it to the counters (`live.counting`).

Spans and their trial are stored in one transaction, so whatever was acknowledged can be exported at once. Only masked
values are kept in memory between calls, so several servers may share a store.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from roadtest.analysis.signals import STANDARD
from roadtest.core.run import Run, now_text
from roadtest.core.secrets import ProductionScrubber
from roadtest.core.trial import Trial
from roadtest.core.values import Json, is_number, show
from roadtest.production.live.counting import CounterUpdate
from roadtest.production.live.grading import AssembledTrace, LiveGrader, keep_violations
from roadtest.production.live.spans import Receipt, SpanWriter, regroup
from roadtest.production.triage.redaction import Redactor
from roadtest.release.calibration_records import describe_judge
from roadtest.release.measurements import judging_of, keep_verdicts
from roadtest.release.suite_snapshot import describe_suite, task_attachments, task_info
from roadtest.store import Store, StoredTrial
from roadtest.store.live import LIVE, Conversation, LiveTables, reading, writing
from roadtest.store.measurements import mark_changed
from roadtest.traces.spans import Span
from roadtest.traces.spans.conventions import conversation_id
from roadtest.world.suite_loading import Suite

_BATCH_SIZE: Final = 100
_LONG_TRACE: Final = 200
_GROWTH: Final = 1.5
"""A trace of more than `_LONG_TRACE` spans is rebuilt each time that it has grown by this factor."""
_IDLE_SERIES_SECONDS: Final = 30 * 86400
Signals = dict[str, dict[str, Json]]
"""Feedback on traces, by trace id and then by the signal's name."""
_SIGNALS_USAGE: Final = 'send {"trace_id": "...", "signals": {"resolved": true}}, or a list of those'
_MAX_SIGNALS: Final = 50
_MAX_SIGNAL_NAME: Final = 100
_MAX_SIGNAL_TEXT: Final = 4000


@dataclass(frozen=True, slots=True)
class Timing:
    """How long the receiver waits for more spans, and how long it keeps them."""

    settle: float = 10.0
    """Seconds of silence after which a trace that has its root is over: twice an SDK's pause between batches."""
    keep: float = 86400.0
    """Seconds of silence after which a conversation's spans are dropped."""
    clock: Callable[[], float] = time.time

    @property
    def timeout(self) -> float:
        """Seconds of silence after which a trace that still lacks spans is over."""
        return 12 * self.settle


class Receiver:
    """Turns received spans and signals into the trials of the run `live`."""

    def __init__(self, store: Store, suite: Suite | None, timing: Timing, redactor: Redactor | None = None) -> None:
        self._store, self._suite, self._timing, self._redactor = store, suite, timing, redactor
        self._spans, self._grader = SpanWriter(suite, redactor), LiveGrader(suite, redactor)
        self._tasks = {task.id: task for task in suite.tasks} if suite else {}
        self._suite_recorded = suite is None
        self._next_backlog_search = 0.0

    def take_spans(self, readings: Iterable[Span | ValueError]) -> Receipt:
        """Store spans and update their trials. Raises `StoreError`, having stored nothing, if the store fails."""
        receipt = Receipt()
        if spans := self._spans.prepare(readings, receipt):
            self._record_suite()
            with writing(self._store) as tables:
                if grown := self._spans.store(tables, spans, receipt):
                    if changed := {id for id in grown if not self._postpone(tables, id, spans)}:
                        self._rebuild_trials(tables, changed)
                    tables.add_counts({("spans",): receipt.stored}, self._timing.clock())
        return receipt

    def take_signals(self, signals: Signals) -> int:
        """Store signals, and return how many of their traces are here. The others wait for their traces."""
        if self._redactor is not None:
            signals = {id: self._redactor.value(named) for id, named in signals.items()}
        signals = {id: ProductionScrubber().record(named) for id, named in signals.items()}
        with writing(self._store) as tables:
            tables.add_signals(signals, self._timing.clock())
            conversation_of = tables.conversation_ids(signals)
            held = tables.trials(set(conversation_of.values()))
            found = [id for id in signals if conversation_of.get(id) in held]
            for id in found:
                held[conversation_of[id]].trial.trace.signals |= signals[id]
            if held:
                tables.save_trials(tables.run(), list(held.values()))
                self._count(
                    tables,
                    [
                        conversation
                        for conversation in tables.conversations(held).values()
                        if conversation.due_at is None
                    ],
                    held,
                )
        return len(found)

    def settle(self) -> int:
        """Grade in full, and count, a batch of the conversations that have gone silent. Return its size."""
        with reading(self._store) as tables:
            due = {
                conversation.id: conversation
                for conversation in tables.due(self._timing.clock(), has_suite=bool(self._suite), limit=_BATCH_SIZE)
            }
            pending = {
                id: each.trial for id, each in tables.trials(due).items() if each.trial.trace.span_status == "pending"
            }
            groups = {id: [links.trace_id for links in members] for id, members in tables.members(due).items()}
            waiting = {id: members for id, members in groups.items() if id in pending}
            spans = tables.spans([id for members in waiting.values() for id in members])
        if not due:
            return self._apply_suite()
        assembled = self._assemble(waiting, spans)
        trials = self._grader.grade_after_silence(
            list(assembled.values())
        )  # outside the transaction, since a judge may be slow
        for trial in trials:
            keep_violations(trial, pending[trial.id])
        with writing(self._store) as tables:
            unchanged = {
                id: conversation for id, conversation in tables.conversations(due).items() if conversation == due[id]
            }
            self._save(tables, [(each, assembled[each.id]) for each in trials if each.id in unchanged], groups)
            for conversation in unchanged.values():
                conversation.due_at = None
                conversation.counted |= dict.fromkeys(groups.get(conversation.id, ()), 1)
            self._count(tables, list(unchanged.values()), tables.trials(unchanged))
        return len(due)

    def _apply_suite(self) -> int:
        """Grade a batch of the conversations that came with no suite, or under other rules. Return its size."""
        if self._suite is None or self._timing.clock() < self._next_backlog_search:
            return 0
        with reading(self._store) as tables:
            backlog = {each.id: each for each in tables.without_suite(_BATCH_SIZE)}
            stored = tables.trials(backlog)
        if not backlog:
            self._next_backlog_search = self._timing.clock() + self._timing.timeout  # the search reads a whole table
            return 0
        self._record_suite()
        graded = {id: self._grader.grade_stored(each.trial) for id, each in stored.items()}
        with writing(self._store) as tables:
            unchanged = [each for id, each in tables.conversations(backlog).items() if each == backlog[id]]
            run, held = tables.run(), tables.trials([each.id for each in unchanged])
            for id, each in held.items():
                graded[id].trace.signals = each.trial.trace.signals
                if graded[id].task in self._tasks:
                    self._set_repeat(run, graded[id], [each.trial] if each.trial.checks else [])
            regraded = {id: StoredTrial(graded[id], each.position) for id, each in held.items()}
            tables.save_trials(run, list(regraded.values()))
            for conversation in unchanged:
                conversation.has_suite = True
            self._count(tables, unchanged, regraded)
        return len(backlog)

    def prune(self) -> int:
        """Drop the spans of a batch of the conversations that have long been silent. Return its size."""
        if self._store.named(LIVE) is None:
            return 0
        now = self._timing.clock()
        with writing(self._store) as tables:
            quiet = tables.quiet_conversations(now - self._timing.keep, has_suite=bool(self._suite), limit=_BATCH_SIZE)
            tables.drop_spans(quiet)
            tables.drop_stale(now - self._timing.keep, now - _IDLE_SERIES_SECONDS)
        return len(quiet)

    def _postpone(self, tables: LiveTables, trace_id: str, batch: Sequence[Span]) -> bool:
        """Put off rebuilding the pending trial of a long trace, if its new spans can wait. Return whether they can.

        Rebuilding for every batch would cost the square of the trace's length. `settle` reads all the spans anyway.
        """
        if (total := tables.span_count(trace_id)) <= _LONG_TRACE:
            return False
        new = [span for span in batch if span.trace_id == trace_id]
        if total <= len(new) or int(math.log(total, _GROWTH)) != int(math.log(total - len(new), _GROWTH)):
            return False
        if (id := tables.conversation_ids([trace_id]).get(trace_id)) is None or not new:
            return False
        known = {None, *(links.conversation for links in tables.members([id])[id])}
        if any(span.parent_id is None or span.remote_parent or conversation_id(span) not in known for span in new):
            return False
        held = tables.trials([id]).get(id)
        if held is None or held.trial.trace.span_status != "pending" or not self._grader.is_routine(id, new):
            return False
        conversation, now = tables.conversations([id])[id], self._timing.clock()
        if conversation.has_suite != (self._suite is not None):
            return False
        conversation.received_at, conversation.due_at = now, now + self._timing.timeout
        tables.save_conversations([conversation])
        return True

    def _rebuild_trials(self, tables: LiveTables, grown: set[str]) -> None:
        """Regroup the traces that have new spans, and store a new trial for each conversation that changed."""
        spans = tables.spans(grown)
        change = regroup(tables, spans)
        spans |= tables.spans([id for members in change.groups.values() for id in members if id not in grown])
        for members in change.groups.values():
            self._spans.hide_labelled(tables, [span for id in members for span in spans[id]])
        former, assembled = tables.conversations(change.former), self._assemble(change.groups, spans)
        trials = {id: self._grader.grade_on_arrival(built) for id, built in assembled.items()}
        continued = [
            id
            for id, trial in trials.items()
            if id in former and (_has_only_new_turns(former[id], grown) or trial.trace.masked_outcomes is not None)
        ]
        for id, held in tables.trials(continued).items():
            keep_violations(trials[id], held.trial)
        self._save(tables, [(trials[id], built) for id, built in assembled.items()], change.groups)
        tables.drop_conversations(former.keys() - assembled.keys())
        tables.save_conversations(
            self._conversation(id, assembled.get(id), [former[each] for each in members if each in former])
            for id, members in change.groups.items()
        )

    def _assemble(self, groups: Mapping[str, list[str]], spans: Mapping[str, list[Span]]) -> dict[str, AssembledTrace]:
        assembled = (
            self._grader.assemble(id, [self._spans.unmasked(s) for each in members for s in spans[each]])
            for id, members in groups.items()
        )
        return {built.id: built for built in assembled if built is not None}

    def _conversation(self, id: str, built: AssembledTrace | None, parts: Sequence[Conversation]) -> Conversation:
        """Return the record of a conversation that has just grown, or been joined from `parts`."""
        timing, now = self._timing, self._timing.clock()
        due = (
            None if built is None else now + (timing.settle if built.completeness.complete_if_quiet else timing.timeout)
        )
        counted = sum((Counter(part.counted) for part in parts), Counter[str]())
        return Conversation(id, now, due, self._suite is not None, dict(counted))

    def _save(
        self, tables: LiveTables, batch: Sequence[tuple[Trial, AssembledTrace]], groups: Mapping[str, list[str]]
    ) -> None:
        if not batch:
            return
        run = tables.run()
        for trial, _ in batch:
            trial.trace.signals = trial.trace.signals | tables.signals(groups[trial.id])
            if trial.task in self._tasks:
                self._set_repeat(run, trial, [each.trial for each in tables.trials(groups[trial.id]).values()])
        tables.save_trials(run, [StoredTrial(trial, built.position) for trial, built in batch])

    def _set_repeat(self, run: Run, trial: Trial, earlier: Sequence[Trial]) -> None:
        """Number a trial among the traces of its task, in order of arrival."""
        assert self._suite is not None and trial.task is not None
        count = run.tasks[trial.task].planned if trial.task in run.tasks else 0
        trial.repeat = next((each.repeat for each in earlier if each.task == trial.task), count)
        run.tasks[trial.task] = task_info(self._suite, self._tasks[trial.task], max(count, trial.repeat + 1))

    def _count(
        self, tables: LiveTables, conversations: Sequence[Conversation], trials: Mapping[str, StoredTrial]
    ) -> None:
        update = CounterUpdate(tables.counters(), self._suite, lacks_suite=not self._suite and bool(tables.run().suite))
        for conversation in conversations:
            if conversation.id in trials:
                update.add(trials[conversation.id].trial, conversation.counted)
        tables.save_conversations(conversations)
        tables.add_counts(update.amounts, self._timing.clock())

    def _record_suite(self) -> None:
        """Store the suite with the run. This waits for the first span, so that a mere viewer creates no run."""
        if self._suite_recorded or self._suite is None:
            return
        with writing(self._store) as tables:
            run, before = tables.run(), tables.run()
            seen = run.tasks
            if run.versions.get("rules") != self._grader.rules_digest:
                run.versions["rules"] = self._grader.rules_digest
                tables.mark_outdated()
                self._next_backlog_search = 0.0
            describe_suite(run, self._suite, [], {})
            describe_judge(run, self._suite)
            run.tasks = seen
            has_new_judge = before.judge_calibrated is not None and judging_of(before) != judging_of(run)
            if has_new_judge:
                run.judge_since = now_text()
            tables.save_trials(run, [])
        if has_new_judge:
            keep_verdicts(self._store, before)
        mark_changed(self._store.database, LIVE)
        for name, data in task_attachments(self._suite, self._suite.tasks).items():
            self._store.attach(run, name, data)
        self._suite_recorded = True


def _has_only_new_turns(conversation: Conversation, grown: set[str]) -> bool:
    """Whether a conversation was settled before, and none of the traces that it had then has changed."""
    return conversation.id in conversation.counted and grown.isdisjoint(conversation.counted)


def read_signals(body: Json) -> Signals:
    """Validate the body of a request to `/v1/signals`. Raises ValueError, naming the faulty entry."""
    found: Signals = {}
    for number, entry in enumerate(body if isinstance(body, list) else [body], 1):
        try:
            id, signals = _read_signal_entry(entry)
        except ValueError as error:
            raise ValueError(f"entry {number}: {error}" if isinstance(body, list) else str(error)) from None
        found.setdefault(id, {}).update(signals)
    return found


def _read_signal_entry(entry: Json) -> tuple[str, dict[str, Json]]:
    if not isinstance(entry, dict) or entry.keys() != {"trace_id", "signals"}:
        raise ValueError(_SIGNALS_USAGE)
    id, signals = entry["trace_id"], entry["signals"]
    if not isinstance(id, str) or not re.fullmatch("[0-9a-f]{32}", id := id.replace("-", "").lower()):
        raise ValueError(
            f"trace_id should be an OpenTelemetry trace id, 32 hex digits, not {show(entry['trace_id'], 60)}"
        )
    if not isinstance(signals, dict) or not 0 < len(signals) <= _MAX_SIGNALS:
        raise ValueError(f"signals should be an object with 1 to {_MAX_SIGNALS} names")
    for name, value in signals.items():
        _check_signal(name, value)
    return id, signals


def _check_signal(name: str, value: Json) -> None:
    if not 0 < len(name) <= _MAX_SIGNAL_NAME:
        raise ValueError(f"a signal's name should have 1 to {_MAX_SIGNAL_NAME} characters")
    if isinstance(value, bool) or (is_number(value) and abs(value) < 1e18):
        return
    if name in STANDARD:
        raise ValueError(f"{name} should be true or false, not {show(value, 40)}")
    if not isinstance(value, str) or len(value) > _MAX_SIGNAL_TEXT:
        raise ValueError(
            f"{show(name, 40)} should be true, false, a number or a text of up to {_MAX_SIGNAL_TEXT} characters"
        )
