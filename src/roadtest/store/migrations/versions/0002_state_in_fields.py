"""Move state out of stored warnings and into fields, and add the table of recorded model calls.

Format 0001 told a pending or incomplete trace, a trace without its root span, and the tasks that an import lacked by
the English text of a warning.
"""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_TRACE_FIELDS: dict[str, dict[str, Any]] = {
    "More spans may still arrive. The trace is graded in full once they have stopped.": {"span_status": "pending"},
    "Some of the trace's spans never arrived, so only what is certain was graded.": {"span_status": "incomplete"},
    "The root span has not arrived, so the trace may be incomplete.": {"root_missing": True},
}
_UNNAMED_TASKS = "No trace names these tasks of the suite: "

_runs = sa.table("runs", sa.column("id"), sa.column("body", sa.LargeBinary), sa.column("report"))
_trials = sa.table("trials", sa.column("run_id"), sa.column("id"), sa.column("body", sa.LargeBinary))


def upgrade() -> None:
    db = op.get_bind()
    _upgrade_trials(db)
    _upgrade_runs(db)
    op.create_table(
        "recordings",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("trial", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )


def _upgrade_trials(db: sa.Connection) -> None:
    marked = sa.or_(*(_contains(db, _trials.c.body, sentence) for sentence in _TRACE_FIELDS))
    for run_id, id in db.execute(sa.select(_trials.c.run_id, _trials.c.id).where(marked)).all():
        row = (_trials.c.run_id == run_id) & (_trials.c.id == id)
        trial = json.loads(db.execute(sa.select(_trials.c.body).where(row)).scalar_one())
        for warning in trial["trace"].get("warnings", []):
            trial["trace"] |= _TRACE_FIELDS.get(warning["en"], {})
        db.execute(_trials.update().where(row).values(body=_encoded(trial)))


def _upgrade_runs(db: sa.Connection) -> None:
    """Make each task that no trace named a task of the run, with one planned trial."""
    for id, body in db.execute(
        sa.select(_runs.c.id, _runs.c.body).where(_contains(db, _runs.c.body, _UNNAMED_TASKS))
    ).all():
        run = json.loads(body)
        for warning in [each for each in run.get("warnings", []) if each["en"].startswith(_UNNAMED_TASKS)]:
            run["warnings"].remove(warning)
            listed = re.sub(r" \(\+\d+\)$", "", warning["en"].removeprefix(_UNNAMED_TASKS))
            for task in listed.split(", "):
                run.setdefault("tasks", {}).setdefault(task, {"digest": "", "planned": 1})
        db.execute(_runs.update().where(_runs.c.id == id).values(body=_encoded(run), report=None))


def _contains(db: sa.Connection, column: sa.ColumnElement[bytes], text: str) -> sa.ColumnElement[bool]:
    needle = sa.literal(text.encode(), sa.LargeBinary)
    return (sa.func.instr if db.dialect.name == "sqlite" else sa.func.pg_catalog.position)(column, needle) > 0


def _encoded(value: Any) -> bytes:
    """Return UTF-8 JSON, with a lone surrogate written as its escape."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")
