"""Add the search index, empty. A server fills it, and the database drops the rows of a trial that changes or goes.

A later migration that rebuilds `trials` on SQLite has to create its trigger again.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_STATEMENTS = {
    "sqlite": (
        """CREATE VIRTUAL TABLE search_terms USING fts5(
            text, content=search_texts, content_rowid=id, tokenize='trigram case_sensitive 1', detail=none, columnsize=0
        )""",
        """CREATE TRIGGER search_text_deleted AFTER DELETE ON search_texts BEGIN
            INSERT INTO search_terms (search_terms, rowid, text) VALUES ('delete', old.id, old.text);
        END""",
        """CREATE TRIGGER trial_replaced AFTER UPDATE ON trials BEGIN
            DELETE FROM search_texts WHERE run_id = old.run_id AND trial = old.id;
        END""",
    ),
    "postgresql": (
        # Text that stays in its row, uncompressed, is several times quicker to scan.
        "ALTER TABLE search_texts SET (toast_tuple_target = 8160)",
        """CREATE TABLE search_terms (
            id bigint PRIMARY KEY REFERENCES search_texts ON DELETE CASCADE, terms tsvector NOT NULL
        )""",
        "CREATE INDEX ix_search_terms ON search_terms USING gin (terms)",
        """CREATE FUNCTION roadtest_trial_replaced() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            DELETE FROM search_texts WHERE run_id = old.run_id AND trial = old.id;
            RETURN NULL;
        END $$""",
        "CREATE TRIGGER trial_replaced AFTER UPDATE ON trials FOR EACH ROW EXECUTE FUNCTION roadtest_trial_replaced()",
    ),
}


def upgrade() -> None:
    op.create_table(
        "search_texts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False, index=True),
        sa.Column("trial", sa.Text, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["run_id", "trial"], ["trials.run_id", "trials.id"], ondelete="CASCADE"),
    )
    op.create_index("ix_search_texts_trial", "search_texts", ["trial", "run_id"], unique=True)
    for statement in _STATEMENTS[op.get_bind().dialect.name]:
        op.execute(statement)
