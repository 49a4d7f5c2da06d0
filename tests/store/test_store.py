"""The store, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from roadtest import AnswerStep, InputError, Trace, Trial
from tests.support.internals import Run, Store, StoredTrial, blobs, metadata, prune
from tests.support.project import task


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "a b%" / "s.db")


@pytest.fixture
def store(location):
    with Store(location) as opened:
        yield opened


def new_run(store, name=None, attached=None):
    run = Run(kind="run", status="running", name=name)
    store.add_run(run, attached)
    return run


def trial(id, verdict="pass", said="ok"):
    return Trial(id=id, task=id, verdict=verdict, findings=[], trace=Trace(steps=[AnswerStep(content=said)]))


def test_the_migrations_make_the_tables_that_the_code_expects(store):
    with store.database.reading() as db:
        options = {
            "version_table": "roadtest_version",
            "include_name": lambda name, *_: "search_terms" not in str(name),
        }
        context = MigrationContext.configure(db, opts=options)
        assert compare_metadata(context, metadata) == []


def test_a_run_is_found_by_id_name_latest_or_baseline(store):
    first, second, last = (new_run(store, name) for name in ("nightly", "nightly", "x'; DROP TABLE runs; --"))
    store.approve_baseline(first)
    references = (first.id, "nightly", "latest", "baseline", last.name)
    assert [store.find(each).id for each in references] == [first.id, second.id, last.id, first.id, last.id]


def test_trials_come_back_whole_in_order_and_once_over_many_pages(store):
    run = new_run(store)
    odd = [trial(f"{n} 退\x00\ud83d", said="\x00\ud83d") for n in range(1200)]
    store.save(run, [StoredTrial(each, n // 3) for n, each in reversed(list(enumerate(odd)))])
    store.save(run, [StoredTrial(trial(odd[5].id, "fail_result"), 1)])
    found = list(store.trials(run))
    assert sorted(each.id for each in found) == sorted(each.id for each in odd)
    assert [int(each.id.split()[0]) // 3 for each in found] == [n // 3 for n in range(1200)]
    assert store.trial(run, odd[7].id) == odd[7]
    assert [each.id for each in store.trials(run, failed=True)] == [odd[5].id]


def test_runs_share_one_copy_of_a_fixture(store):
    runs = [new_run(store, attached={"fixture:f": b'{"a": 1}'}) for _ in range(3)]
    assert [store.attachment(run, "fixture:f") for run in runs] == [b'{"a": 1}'] * 3
    with store.database.reading() as db:
        assert len(db.execute(blobs.select()).all()) == 1


def test_a_report_made_before_the_last_write_is_not_cached(store):
    run = new_run(store)
    _, revision = store.cached_report(run)
    store.save(run, [StoredTrial(trial("t", "fail_result"), 0)])
    store.cache_report(run, b"stale", revision)
    assert store.cached_report(run)[0] is None


def test_runs_that_start_together_on_a_new_store_are_each_whole(project, location):
    project.store = location
    project.suite([task("t")], repeats=40)
    runs = [project.start("run", "--name", f"r{n}", "--workers", 1) for n in range(3)]
    assert [run.wait(200) for run in runs] == [0, 0, 0]
    assert [len(project.trials(f"r{n}")) for n in range(3)] == [40, 40, 40]


def test_threads_that_open_a_new_store_together_all_succeed(location):
    def add(name):
        with Store(location) as opened:
            return new_run(opened, name).name

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add, "abcd")) == list("abcd")


def test_a_store_from_a_newer_version_is_refused_untouched(location):
    with Store(location) as store:
        run = new_run(store)
        with store.database.writing() as db:
            db.execute(text("UPDATE roadtest_version SET version_num = '9999'"))
        with pytest.raises(InputError, match="newer roadtest"):
            Store(location)
        with store.database.reading() as db:
            assert db.scalar(text("SELECT version_num FROM roadtest_version")) == "9999"
        assert store.find("latest") == run


def test_a_file_that_is_no_store_is_refused_untouched(tmp_path):
    (notes := tmp_path / "notes.db").write_bytes(b"my notes" * 200)
    with pytest.raises(InputError, match=r"notes\.db"):
        Store(notes)
    assert notes.read_bytes() == b"my notes" * 200


def test_a_wrong_password_is_not_shown(postgres):
    url = postgres.admin_url.set(password="hunter2-wrong").render_as_string(hide_password=False)
    with pytest.raises(InputError, match="password") as caught:
        Store(url)
    assert "hunter2" not in str(caught.value)


def test_pruning_removes_old_runs_with_what_only_they_use_and_spares_the_baseline(project, location, store):
    approved, old, new = (new_run(store, name, {"fixture:f": name.encode()}) for name in ("approved", "old", "new"))
    for run in (approved, old, new):
        store.save(run, [StoredTrial(trial("t"), 0)])
        run.status = "complete"
        store.update_run(run)
    store.approve_baseline(approved)
    assert prune(1, 1, dry_run=False, store=location).removed == []
    assert prune(1, None, dry_run=True, store=location).removed == [old]
    assert len(store.runs()) == 3

    project.store = location
    assert "it is the baseline" in project.cli("prune", "--keep", 1).stdout
    assert (store.runs(), store.count(old), store.count(new)) == ([new, approved], 0, 1)
    with store.database.reading() as db:
        assert len(db.execute(blobs.select()).all()) == 2


def test_a_full_disk_stops_the_run_clearly_and_it_resumes_with_nothing_lost(project):
    resource = pytest.importorskip("resource")
    log = project.folder / "log"
    project.suite([task("t", script={"say": "x" * 5000, "pause": 0.02, "log": str(log)})], repeats=120)
    full = project.cli(
        "run", "--concurrency", 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900_000,) * 2)
    )
    assert (full.returncode, "cannot write to the store" in full.stderr) == (2, True), full.stderr
    kept, started = len(project.trials()), len(log.read_text().splitlines())
    assert 0 < kept < 120
    assert project.cli("run", "--resume", "latest", "--concurrency", 8).returncode == 0
    assert len(project.trials()) == 120
    assert 120 <= len(log.read_text().splitlines()) <= started + 120 - kept  # some are recovered from the journals
