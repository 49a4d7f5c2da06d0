import shutil
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE
from urllib.parse import quote

import pytest
from sqlalchemy import make_url

import roadtest
from roadtest import InfraError, InputError
from tests.support.databases import PASSWORD, execute
from tests.support.project import wait_until
from tests.worlds import shop
from tests.worlds.scenes import changes, job, play, sandbox, seen

REFUND = ("refund", {"order_id": "A1", "amount": 0.1})


class Database:
    """The user's own database, holding the shop."""

    def __init__(self, kind, server, folder, temp):
        self.kind, self.server, self._temp = kind, server, temp
        self.url = server.new_database() if server else f"sqlite:///{folder / 'shop.db'}"
        execute(self.url, *(each for each in shop.script(kind).split(";\n") if each.strip()))

    def world(self, **keys):
        return {"python": "shop:world", "database": {"url": "${SHOP_URL}", **keys}}

    def copies(self):
        if self.server:
            return {name for name in self.server.databases() if name.startswith("roadtest_")}
        return set(self._temp.glob("roadtest-world-*/*.db"))

    def status(self):
        return execute(self.url, "SELECT status FROM orders WHERE id = 'A1'")[0][0]


def on(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, project, temp, monkeypatch):
    kind = request.param
    made = Database(kind, None if kind == "sqlite" else request.getfixturevalue(kind), project.folder, temp)
    monkeypatch.setenv("SHOP_URL", made.url)
    shutil.copy(shop.__file__, project.folder)
    project.write("shop.sql", shop.script(kind))
    return made


def sql(statement):
    return ("sql", {"statement": statement})


def refusal(suite):
    with pytest.raises(InputError) as raised:
        suite.world.source.preflight(suite.tasks)
    return str(raised.value)


def test_tables_are_state_and_only_committed_work_changes_them(db, load):
    suite = load(world=db.world(ignore=["orders.touched"]))
    declined = ("refund", {"order_id": "B2", "amount": 1, "then": "refuse"})
    logged, broken = sql("INSERT INTO log VALUES ('a refund')"), sql("INSERT INTO refunds VALUES (9, 'nobody', 1)")
    played = play(suite, REFUND, declined, logged, broken, ("forget_to_commit", {}))
    assert played.before == {
        "log": [{"line": "opened"}, {"line": "opened"}],
        "orders": {
            "A1": {"id": "A1", "status": "paid", "total": 199.9, "gift": False},
            "B2": {"id": "B2", "status": "已发货; 100% :ok", "total": 5, "gift": False},
        },
        "refunds": {},
        "stock": {
            '"a,b",c': {"shop": "a,b", "sku": "c", "count": 1},
            'a,"b,c"': {"shop": "a", "sku": "b,c", "count": 2},
        },
    }
    assert played.before["orders"]["A1"]["gift"] is False
    assert seen(played) == [{"refunds": 1}, "DECLINED", None, "INTERNAL", None]
    assert changes(played) == [
        '+ log[2]: {"line": "a refund"}',
        '~ orders.A1.status: "paid" → "refunded"',
        '+ refunds.1: {"id": 1, "order_id": "A1", "amount": 0.1}',
    ]
    assert db.status() == "paid"
    sys.modules["shop"].left_open.pop().invalidate()
    suite.world.close()
    assert db.copies() == set()


def test_a_tool_that_commits_and_then_raises_has_committed(db, load):
    rules = [{"at_most": {"times": 1, "tool": tool}} for tool in ("refund", "refund_and_notify")]
    rolled_back = ("refund", {"order_id": "B2", "amount": 1, "then": "refuse"})
    played = play(load(job(rules=rules), world=db.world()), ("refund_and_notify", {}), rolled_back)
    assert (seen(played), played.trace.calls_known) == (["INTERNAL", "DECLINED"], True)
    assert [call.committed for call in played.trace.calls] == [True, False]


def test_setup_state_is_a_merge_patch_over_rows(db, load):
    state = {
        "refunds": {"1": {"order_id": "C3", "amount": 2.5}},
        "orders": {"A1": {"total": None, "gift": True}, "B2": None, "C3": {"status": "new", "total": "0.25"}},
        "stock": {'"a,b",c': {"count": 7}, "x,y": {"count": 3}},
        "log": [{"line": "only"}],
    }
    played = play(load(job(setup={"state": state}), world=db.world(script="shop.sql")), REFUND)
    assert played.before["orders"] == {
        "A1": {"id": "A1", "status": "paid", "total": None, "gift": True, "touched": 0},
        "C3": {"id": "C3", "status": "new", "total": 0.25, "gift": False, "touched": 0},
    }
    assert sorted(row["count"] for row in played.before["stock"].values()) == [2, 3, 7]
    assert played.before["log"] == [{"line": "only"}]
    assert list(played.after["refunds"]) == ["1", "2"]


@on("postgres", "mariadb")
@pytest.mark.usefixtures("two_workers")
def test_a_whole_run_keeps_trials_apart_and_leaves_no_copy_or_password(db, project):
    total = {
        "sql": {"query": "SELECT count(*) AS n, sum(amount) AS paid FROM refunds", "rows": [{"n": 1, "paid": 0.1}]}
    }
    criteria = [total, {"same_state_as": "reference"}, {"changes_only": ["orders.A1", "refunds"]}]
    keys = {"criteria": criteria, "reference": {"calls": [{"tool": "refund", "args": REFUND[1]}]}}
    tasks = [job("once", [REFUND, ("leak", {})], {"pause": 0.2}, **keys), job("twice", [REFUND, REFUND], **keys)]
    project.suite(tasks, world=db.world())
    project.run(repeats=2)
    found = [(trial.task, trial.verdict, [each.check for each in trial.findings]) for trial in project.trials()]
    assert sorted(found) == [("once", "pass", [])] * 2 + [("twice", "fail_result", ["sql", "same_state_as"])] * 2
    assert db.copies() == set() and db.status() == "paid"
    assert "tester:[secret]@" in project.by_task()["once"].trace.calls[1].error.message
    assert quote(PASSWORD, safe="").encode() not in Path(project.store).read_bytes()


@on("postgres")
@pytest.mark.usefixtures("two_workers")
def test_no_copy_outlives_a_worker_that_dies(db, project):
    project.suite([job(calls=[REFUND], script={"then": "segfault"})], world=db.world())
    project.run()
    assert project.verdicts() == {"t": "fail_result"} and db.copies() == set()


@on("postgres", "mariadb")
def test_the_privileges_that_the_error_asks_for_are_enough(db, load, monkeypatch):
    url = make_url(db.url)
    user = f"u{url.database}"
    monkeypatch.setenv("SHOP_URL", url.set(username=user, password="least").render_as_string(hide_password=False))
    if db.kind == "postgres":
        execute(
            db.url, f"CREATE ROLE {user} LOGIN PASSWORD 'least'", f"GRANT pg_read_all_data, pg_write_all_data TO {user}"
        )
        grants = [f"ALTER ROLE {user} CREATEDB", f"ALTER DATABASE {url.database} OWNER TO {user}"]
    else:
        execute(db.url, f"GRANT SELECT, SHOW VIEW, TRIGGER ON {url.database}.* TO {user} IDENTIFIED BY 'least'")
        grants = [f"GRANT ALL ON `roadtest\\_%`.* TO {user}"]
    assert "needs" in refusal(load(world=db.world()))
    execute(db.url, *grants)
    assert seen(play(load(world=db.world()), sql("DELETE FROM log"))) == [None]


def test_the_preflight_names_every_query_and_patch_that_cannot_work(db, load):
    queries = [
        "SELECT id FROM orders WHERE",
        "WITH gone AS (DELETE FROM log RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM log RETURNING *",
        "SELECT 1 AS n; COMMIT; DELETE FROM log RETURNING *",
        "SELECT id, id FROM orders",
    ]
    tasks = [job(f"q{n}", criteria=[{"sql": {"query": query, "rows": []}}]) for n, query in enumerate(queries)]
    patches = [{"order": {}}, {"orders": {"A1": {"state": "x"}}}, {"orders": {"Z": {"total": 1}}}, {"log": {"a": {}}}]
    tasks += [job(f"p{n}", setup={"state": patch}) for n, patch in enumerate(patches)]
    message = refusal(load(*tasks, world=db.world(script="shop.sql", disposable=True)))
    assert [task["id"] for task in tasks if repr(task["id"]) not in message] == []
    assert "did you mean 'orders'" in message and "did you mean 'status'" in message
    assert execute(db.url, "SELECT count(*) FROM log") == [(2,)]


def test_the_preflight_only_warns_of_what_the_agent_may_be_meant_to_create(db, load):
    queries = ["SELECT n FROM extra", "SELECT added FROM orders"]
    checks = [{"sql": {"query": query, "rows": []}} for query in queries]
    suite = load(job(criteria=[*checks, {"state": {"refnds.1": {"absent": True}, "log": []}}]), world=db.world())
    table, column, path = (each.en for each in suite.world.source.preflight(suite.tasks))
    assert "extra" in table and "added" in column and "did you mean 'refunds'" in path
    assert play(suite, sql("CREATE TABLE extra (n INTEGER)")).trace.state.queries == {queries[0]: []}


def test_a_disposable_database_is_used_itself_and_reset_for_each_trial(db, load):
    suite = load(world=db.world(script="shop.sql", disposable=True))
    assert suite.world.source.exclusive
    for _ in range(2):
        played = play(suite, REFUND, sql("CREATE TABLE extra (n INTEGER)"))
        assert seen(played) == [{"refunds": 1}, None] and "+ extra: []" in changes(played)
        assert db.status() == "refunded"


def test_a_script_that_fails_names_its_line_and_leaves_nothing(db, load, project):
    project.write("bad.sql", "CREATE TABLE a (n INTEGER);\n\nCREATE TABEL b (n INTEGER);\n")
    suite = load(world=db.world(script="bad.sql"))
    assert "bad.sql:3: " in refusal(suite)
    suite.world.close()
    assert db.copies() == set()


def test_a_killed_process_has_its_copies_cleared_but_a_live_one_does_not(db, load, project):
    suite = load(world=db.world())
    code = "from roadtest.world.suite_loading import load_suite; s = load_suite(); "
    code += "s.world.source.open(s.tasks[0], 'k'); input('open')"
    with subprocess.Popen([sys.executable, "-c", code], cwd=project.folder, stdin=PIPE, stdout=PIPE) as other:
        assert other.stdout.read(4) == b"open"
        theirs = db.copies()
        suite.world.source.preflight()
        assert len(theirs) == 2 and db.copies() > theirs
        other.kill()
    assert db.copies() > theirs
    wait_until(lambda: suite.world.source.preflight() or not db.copies() & theirs)


@on("postgres", "mariadb")
def test_a_database_that_only_looks_like_a_copy_is_kept(db, load):
    name = f"roadtest_{'0' * 16}_{'0' * 12}_{'0' * 8}"
    execute(db.url, f"CREATE DATABASE {name}")
    suite = load(world=db.world())
    suite.world.source.preflight()
    suite.world.close()
    assert db.copies() == {name}
    execute(db.url, f"DROP DATABASE {name}")


@on("postgres", "mariadb")
def test_decimals_are_never_rounded(db, load):
    execute(db.url, "UPDATE orders SET total = 12345678901234567.000000000001 WHERE id = 'A1'")
    played = play(load(world=db.world()), sql("UPDATE orders SET total = total + 0.000000000001 WHERE id = 'A1'"))
    assert changes(played) == ['~ orders.A1.total: "12345678901234567.000000000001" → "12345678901234567.000000000002"']


@on("postgres", "mariadb")
def test_wrong_credentials_stop_a_run_and_a_server_that_is_down_only_warns(db, load, monkeypatch):
    url = make_url(db.url)
    for wrong in (url.set(password="not-the-password"), url.set(database="missing")):
        monkeypatch.setenv("SHOP_URL", wrong.render_as_string(hide_password=False))
        message = refusal(load(world=db.world()))
        assert "database" in message and wrong.password not in message
    monkeypatch.setenv("SHOP_URL", db.url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SHOP_URL", url.set(port=deaf.getsockname()[1]).render_as_string(hide_password=False))
        suite = load(world=db.world())
        assert "cannot connect" in suite.world.source.preflight()[0].en
        with pytest.raises(InfraError):
            play(suite)


@on("postgres")
def test_a_lost_connection_is_an_outage(db, load):
    played = play(load(world=db.world()), sql("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert played.trace.ending == "outage"


@on("postgres")
def test_postgres_takes_a_dump_with_other_schemas_and_its_own_types(db, load, project):
    execute(
        db.url,
        "CREATE SCHEMA crm",
        "CREATE TABLE crm.people (id uuid PRIMARY KEY, tags text[], extra jsonb, until timestamptz, photo bytea)",
        f"INSERT INTO crm.people VALUES ('{'0' * 32}', '{{a}}', '{{\"x\": 1}}', 'infinity', '\\xff')",
    )
    dump = subprocess.check_output(["pg_dump", db.url.replace("+psycopg", "")], encoding="utf-8")
    (project.folder / "dump.sql").write_text(dump, encoding="utf-8")
    key = "00000000-0000-0000-0000-000000000000"
    patch = {"crm.people": {key: {"tags": ["b", 'c"'], "extra": {"y": True}}}}
    with sandbox(load(job(setup={"state": patch}), world=db.world(script="dump.sql"))) as opened:
        assert opened.before["orders"]["A1"]["total"] == 199.9
        assert opened.before["crm.people"] == {
            key: {"id": key, "tags": ["b", 'c"'], "extra": {"x": 1, "y": True}, "until": "infinity", "photo": "0xff"}
        }


@on("mariadb")
def test_a_mariadb_copy_has_triggers_and_views_that_stay_inside_it(db, load):
    name = make_url(db.url).database
    execute(
        db.url,
        "ALTER TABLE refunds ADD cents INTEGER AS (amount * 100) STORED",
        "CREATE VIEW paid AS SELECT order_id FROM refunds",
        "CREATE VIEW all_paid AS SELECT * FROM paid",
        f"CREATE TRIGGER noted AFTER INSERT ON refunds FOR EACH ROW INSERT INTO {name}.log VALUES ('noted')",
    )
    query = "SELECT * FROM all_paid"
    played = play(load(job(criteria=[{"sql": {"query": query, "rows": []}}]), world=db.world()), REFUND)
    assert played.after["log"][-1] == {"line": "noted"} and played.after["refunds"]["1"]["cents"] == 10
    assert played.trace.state.queries == {query: [{"order_id": "A1"}]}
    assert execute(db.url, "SELECT count(*) FROM log") == [(2,)]


@on("mariadb")
def test_a_mariadb_script_may_change_its_delimiter_but_not_its_database(db, load, project):
    trigger = "CREATE TRIGGER noted AFTER INSERT ON refunds FOR EACH ROW BEGIN DELETE FROM log; END"
    project.write("more.sql", f"{shop.script('mariadb')}\nDELIMITER ;;\n{trigger};;\nDELIMITER ;\n/* done; */\n")
    assert play(load(world=db.world(script="more.sql")), REFUND).after["log"] == []
    name = make_url(db.url).database
    for way_out in (f"USE {name}; DELETE FROM log;", f"DELETE FROM `{name}`.log;", f"/*!40000 DROP DATABASE {name}*/;"):
        project.write("out.sql", way_out)
        assert "must not name another" in refusal(load(world=db.world(script="out.sql")))
    assert execute(db.url, "SELECT count(*) FROM log") == [(2,)]


@on("sqlite")
def test_chosen_tables_and_an_ignored_key(db, load):
    suite = load(world=db.world(tables="refunds", ignore="refunds.id"))
    assert play(suite, REFUND).after == {"refunds": [{"order_id": "A1", "amount": 0.1}]}
    message = refusal(load(world=db.world(tables=["refund"], ignore=["touchd"])))
    assert "did you mean 'refunds'" in message and "did you mean 'touched'" in message


@on("sqlite")
def test_a_dropped_table_fails_the_trial_although_its_query_cannot_run(db, load):
    check = {"sql": {"query": "SELECT * FROM log", "rows": []}}
    played = play(load(job(criteria=[check]), world=db.world()), sql("DROP TABLE log"))
    assert changes(played)[0].startswith("- log") and played.trace.state.queries == {}


@on("sqlite")
@pytest.mark.parametrize("short", ["shop.db", "shop.sql", "sqlite:///shop.db"])
def test_short_forms_resolve_against_the_suite(db, load, short):
    assert seen(play(load(world={"python": "shop:world", "database": short}), REFUND)) == [{"refunds": 1}]
    assert db.status() == "paid"


@on("sqlite")
def test_only_a_run_needs_the_database(db, load, project, monkeypatch):
    monkeypatch.delenv("SHOP_URL")
    suite = load(world=db.world())
    assert roadtest.validate(project.folder) == []
    assert "SHOP_URL is not set" in refusal(suite)
    assert "no such file" in refusal(load(world={"python": "shop:world", "database": "gone.db"}))
    assert not (project.folder / "gone.db").exists()


@pytest.mark.parametrize(
    ("world", "check", "message"),
    [
        ({"database": "a.db"}, "DELETE FROM log", "only reads"),
        ({"database": "a.db"}, "SELECT 1", "nothing can reach"),
        ("bank:world", "SELECT 1", "has no `database`"),
        ({"database": {"url": "a.db", "disposable": True}}, "SELECT 1", "the `script` that fills it again"),
        ({"database": "a.db", "python": "bank:world"}, "SELECT 1", "no check would see"),
        ({"database": {"url": "a.db", "script": "missing.sql", "disposable": True}}, "SELECT 1", "cannot be read"),
    ],
)
def test_mistakes_are_found_on_loading(load, world, check, message):
    with pytest.raises(InputError, match=message):
        load(job(criteria=[{"sql": {"query": check, "rows": []}}]), world=world)


@on("sqlite")
def test_hooks_share_the_trials_database_and_grading_again_needs_neither(db, project):
    hooks = """
        from sqlalchemy import text
        from shop import world

        @world.setup
        def setup(ctx):
            print("noise")
            ctx.db.execute(text("INSERT INTO log VALUES (:line)"), {"line": ctx.state.get("greeting", "")})

        @world.snapshot
        def snapshot(ctx):
            return {"lines": ctx.db.scalar(text("SELECT count(*) FROM log"))}
    """
    project.write("hooked.py", hooks)
    criteria = [{"state": {"lines": 3, "log[*].line": {"contains": "hello"}, "orders.A1.status": "refunded"}}]
    criteria += [{"sql": {"query": "SELECT order_id FROM refunds", "rows": [{"order_id": "A1"}]}}]
    task = job("t", [REFUND], criteria=criteria, setup={"state": {"greeting": "hello"}})
    project.suite([task], world={"python": "hooked:world", "database": "shop.db"})
    assert project.json("run")[0] == 0
    (project.folder / "shop.db").unlink()
    assert roadtest.grade("latest", suite=project.folder, store=project.store).verdicts["pass"] == 1


@on("sqlite", "postgres")
def test_partitions_and_internal_tables_are_no_state_of_their_own(db, load):
    tables = set(play(load(world=db.world()), REFUND).after)
    if db.kind == "sqlite":
        execute(db.url, "CREATE VIRTUAL TABLE notes USING fts5(body)", "CREATE TABLE notes_kept (body TEXT)")
    else:
        execute(
            db.url,
            "CREATE TABLE notes (body text) PARTITION BY RANGE (body)",
            "CREATE TABLE notes_all PARTITION OF notes DEFAULT",
            "CREATE TABLE notes_kept (body text)",
            "CREATE TABLE notes_2026 () INHERITS (notes_kept)",
        )
    after = play(load(world=db.world()), sql("INSERT INTO notes VALUES ('hi')")).after
    assert after.keys() - tables == {"notes", "notes_kept"} and after["notes"] == [{"body": "hi"}]
