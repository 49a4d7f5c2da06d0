"""A table with no primary key shows each updated, deleted or inserted row as one change."""

APP = """
from sqlalchemy import text
from roadtest import Context, World
world = World()

@world.tool(writes=True)
def run(ctx: Context, sql: str) -> None:
    for statement in sql.split(";"):
        ctx.db.execute(text(statement))

def agent(session):
    session.call("run", sql=session.input)
    return "Done."
"""
CASES = {
    "UPDATE t SET n=1 WHERE id=1": [("replace", 0, "n")],
    "UPDATE t SET n=4-id WHERE id<>2": [("replace", 0, "n"), ("replace", 2, "n")],
    "UPDATE t SET id=9 WHERE id=2": [("replace", 1, "id")],
    "DELETE FROM t WHERE id=1": [("remove", 0)],
    "DELETE FROM t WHERE id=1; UPDATE t SET n=1 WHERE id=3": [("replace", 2, "n"), ("remove", 0)],
    "DELETE FROM t WHERE id=1; UPDATE t SET n=1 WHERE id=2": [("replace", 1, "n"), ("remove", 0)],
    "INSERT INTO t VALUES (0,'z',0); UPDATE t SET n=1 WHERE id=2": [("replace", 1, "n"), ("add", 3)],
}


def test_untouched_rows_are_not_changes(project):
    project.write("app.py", APP)
    project.write("db.sql", "CREATE TABLE t(id, name, n); INSERT INTO t VALUES (1,'a',0),(2,'b',0),(3,'c',0);")
    tasks = [{"id": f"t{n}", "task": sql, "expected_tools": ["run"]} for n, sql in enumerate(CASES)]
    project.suite(tasks, "app:agent", world={"python": "app:world", "database": "db.sql"})
    project.run()
    changes = [[(each.op, *each.path[1:]) for each in trial.trace.state.changes] for trial in project.trials()]
    assert changes == list(CASES.values())
