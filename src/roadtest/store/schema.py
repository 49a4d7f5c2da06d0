"""The tables of the current format. Every change needs a migration, and a test checks that the two agree."""

import json
import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

_UNSTORABLE = re.compile("[\0\ud800-\udfff]|^\x1b")


class AnyText(TypeDecorator[str]):
    """Text that may hold NUL or a lone surrogate, which databases refuse. Such text is kept as ESC and its JSON."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return "\x1b" + json.dumps(value) if value and _UNSTORABLE.search(value) else value

    def process_result_value(self, value: str | None, dialect: Any) -> str | None:
        return json.loads(value[1:]) if value and value.startswith("\x1b") else value


metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", AnyText, index=True),
    Column("created_at", Text, nullable=False, index=True),
    Column("body", LargeBinary, nullable=False),
    Column("revision", BigInteger, nullable=False, server_default="0"),
    Column("report", LargeBinary),
)
"""`body` is a `Run` as JSON. `report` is a cache, emptied by every write to the run, which also raises `revision`."""

trials = Table(
    "trials",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("id", AnyText, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("task", AnyText),
    Column("verdict", Text, nullable=False),
    Column("safety_events", Integer, nullable=False),
    Column("confirmation", Boolean, nullable=False),
    Column("lot", BigInteger),
    Column("concern", Text),
    Column("body", LargeBinary, nullable=False),
    Index("ix_trials_position", "run_id", "position", "id", "verdict", "safety_events", "confirmation"),
    Index("ix_trials_task", "run_id", "task", "position", "verdict", "safety_events", "confirmation"),
    Index("ix_trials_review", "run_id", "lot", "concern", "id"),
)
"""`body` is a `Trial` as JSON. The other columns repeat parts of it, to sort and filter by."""

search_texts = Table(
    "search_texts",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("run_id", Text, nullable=False, index=True),
    Column("trial", AnyText, nullable=False),
    Column("summary", Text, nullable=False),
    Column("text", Text, nullable=False),
    ForeignKeyConstraint(["run_id", "trial"], ["trials.run_id", "trials.id"], ondelete="CASCADE"),
    Index("ix_search_texts_trial", "trial", "run_id", unique=True),
)
"""Each indexed trial's text, and a `store.search.Match` as JSON. A trigger drops the row when the trial is replaced.

Its full-text index, `search_terms`, differs between the databases, and so is defined in its migration alone.
"""

recordings = Table(
    "recordings",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("trial", AnyText, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
"""The model calls of each trial that made any. `body` is a `RecordedTrial` as compressed JSON."""

labels = Table(
    "labels",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("trial", AnyText, primary_key=True),
    Column("reviewer", AnyText, primary_key=True),
    Column("browser", Text, primary_key=True, server_default=""),
    Column("verdict", Text, nullable=False),
    Column("first_verdict", Text, nullable=False),
    Column("layer", Text),
    Column("note", AnyText, nullable=False),
    Column("part", Text, nullable=False),
    Column("labelled_at", Text, nullable=False),
)
"""`run_id` is the run that first held the trace. It is no foreign key, since a later grading may outlive that run.

A reviewer who labels a trial in two browsers has two rows, and the newer is their label. Imports have no browser.
"""

reviewers = Table(
    "reviewers",
    metadata,
    Column("browser", Text, primary_key=True),
    Column("name", AnyText, nullable=False),
)
"""The name that each browser gave. It is empty if the name was cleared."""

label_history = Table(
    "label_history",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("trial", AnyText, nullable=False),
    Column("changed_at", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("actor", AnyText, nullable=False),
    Column("reviewer", AnyText, nullable=False),
    Column("browser", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("layer", Text),
    Column("note", AnyText, nullable=False),
    Column("labelled_at", Text, nullable=False),
    Column("previous", AnyText),
    Index("ix_label_history_trial", "run_id", "trial"),
)
"""Every change to a label or a settlement. Rows are only ever added. See `store.labels.Change`."""

settlements = Table(
    "settlements",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("trial", AnyText, primary_key=True),
    Column("verdict", Text, nullable=False),
    Column("note", AnyText, nullable=False),
    Column("settled_by", AnyText, nullable=False),
    Column("settled_at", Text, nullable=False),
)
"""The agreed verdict of a trial on which reviewers disagree."""

review_skips = Table(
    "review_skips",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("trial", AnyText, primary_key=True),
)
"""The trials that a reviewer skipped in order to answer a later one."""

measurements = Table(
    "measurements",
    metadata,
    Column("source", Text, primary_key=True),
    Column("changes", BigInteger, nullable=False),
    Column("measured", BigInteger, nullable=False),
    Column("body", LargeBinary),
)
"""How judges did against one source of labels: a run, or a sheet. `body` is current if `measured` equals `changes`."""

blobs = Table(
    "blobs",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
"""Compressed JSON that many runs share, such as a fixture."""

attachments = Table(
    "attachments",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", Text, ForeignKey("blobs.digest"), nullable=False),
)
"""The blobs that a run uses, by name: `tasks`, `tools`, `baseline`, `fixture:DIGEST` and an import's state."""

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

live_spans = Table(
    "live_spans",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
"""Received spans, as compressed JSON, for as long as their conversation may still grow."""

live_traces = Table(
    "live_traces",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("talk", Text, nullable=False, index=True),
    Column("links", LargeBinary),
    Column("digests", Text),
)
"""The conversation (`talk`) of each received trace. When its spans are dropped, `digests` replaces `links`."""

live_keys = Table(
    "live_keys",
    metadata,
    Column("key", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("trace_id", Text, primary_key=True, index=True),
)
"""The conversation ids and history hashes by which the traces of one conversation find each other."""

live_talks = Table(
    "live_talks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("heard_at", Double, index=True),
    Column("due_at", Double, index=True),
    Column("ruled", Boolean, nullable=False),
    Column("counted", LargeBinary, nullable=False),
)
"""One row for each received conversation, under its trial's id. See `store.live.Conversation`."""

live_signals = Table(
    "live_signals",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("name", AnyText, primary_key=True),
    Column("value", LargeBinary, nullable=False),
    Column("heard_at", Double, nullable=False, index=True),
)

live_counters = Table(
    "live_counters",
    metadata,
    Column("series", Text, primary_key=True),
    Column("value", Double, nullable=False),
    Column("raised_at", Double, nullable=False),
)
"""The totals behind `/metrics`. `series` is a JSON list of a name and label values."""
