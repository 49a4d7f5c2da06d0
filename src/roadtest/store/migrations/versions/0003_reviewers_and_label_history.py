"""Give labels their browser and a history, and add reviewers, settlements, skipped trials and measurements.

Every label keeps its reviewer's name, or its lack of one, and becomes the first entry of its history. A run that could
not use its suite's calibration file said so only in a warning, and now names the file in a field.
"""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_COLUMNS = "run_id, trial, reviewer, verdict, first_verdict, layer, note, part, labelled_at"
_FILE_WARNING = re.compile(
    r"the judge's calibration file (.+) does not exist|(.+) calibrates the judge .+; calibrate it again"
)
_runs = sa.table("runs", sa.column("id"), sa.column("body", sa.LargeBinary), sa.column("report"))


def upgrade() -> None:
    _add_browser_to_labels()
    _create_tables()
    op.execute(
        """
        INSERT INTO label_history
            (run_id, trial, changed_at, action, actor, reviewer, browser, verdict, layer, note, labelled_at, previous)
        SELECT run_id, trial, labelled_at,
            CASE WHEN part = 'imported' THEN 'import' WHEN verdict = first_verdict THEN 'create' ELSE 'edit' END,
            reviewer, reviewer, browser, verdict, layer, note, labelled_at, NULLIF(first_verdict, verdict)
        FROM labels ORDER BY labelled_at
        """
    )
    op.execute("INSERT INTO measurements (source, changes, measured) SELECT DISTINCT run_id, 1, 0 FROM labels")
    _name_calibration_files(op.get_bind())


def _required(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _key(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in names]


def _add_browser_to_labels() -> None:
    """Copy the table, since SQLite cannot change a primary key."""
    op.rename_table("labels", "old_labels")
    op.create_table(
        "labels",
        *_key("run_id", "trial", "reviewer"),
        sa.Column("browser", sa.Text, primary_key=True, server_default=""),
        *_required("verdict", "first_verdict"),
        sa.Column("layer", sa.Text),
        *_required("note", "part", "labelled_at"),
    )
    op.execute(f"INSERT INTO labels ({_COLUMNS}) SELECT {_COLUMNS} FROM old_labels")
    op.drop_table("old_labels")


def _create_tables() -> None:
    op.create_table("reviewers", *_key("browser"), *_required("name"))
    op.create_table(
        "label_history",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required("run_id", "trial", "changed_at", "action", "actor", "reviewer", "browser", "verdict"),
        sa.Column("layer", sa.Text),
        *_required("note", "labelled_at"),
        sa.Column("previous", sa.Text),
    )
    op.create_index("ix_label_history_trial", "label_history", ["run_id", "trial"])
    op.create_table("settlements", *_key("run_id", "trial"), *_required("verdict", "note", "settled_by", "settled_at"))
    op.create_table("review_skips", *_key("run_id", "trial"))
    op.create_table(
        "measurements",
        *_key("source"),
        sa.Column("changes", sa.BigInteger, nullable=False),
        sa.Column("measured", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary),
    )


def _name_calibration_files(db: sa.Connection) -> None:
    for id in db.scalars(sa.select(_runs.c.id)).all():
        run = json.loads(db.scalars(sa.select(_runs.c.body).where(_runs.c.id == id)).one())
        for warning in list(run.get("warnings", [])):
            if found := _FILE_WARNING.fullmatch(warning["en"]):
                run["warnings"].remove(warning)
                run |= {"judge_calibrated": False, "judge_file": found[1] or found[2], "judge_doubt": warning}
                body = json.dumps(run, ensure_ascii=False).encode("utf-8", "backslashreplace")
                db.execute(_runs.update().where(_runs.c.id == id).values(body=body, report=None))
