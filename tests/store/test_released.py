"""What users stored with a released version opens, whole, in this one."""

import json
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import roadtest
from roadtest import store
from tests.server.traffic import RULES, receiving
from tests.store.released.make import TASKS, contents
from tests.support.internals import Queue, store_url

RELEASED = sorted(Path(__file__).with_name("released").glob("*.db"))


def holds(now, then):
    """Keys may have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_there_is_a_store_of_the_newest_format():
    migrations = Path(store.__file__).with_name("migrations").glob("versions/[0-9]*.py")
    assert RELEASED[-1].stem == max(file.name.partition("_")[0] for file in migrations)


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_released_store_opens_whole_and_can_be_used(project, file):
    shutil.copyfile(file, project.store)
    then = json.loads(file.with_suffix(".json").read_bytes())
    assert holds(contents(project), then)
    assert "付了两次" in project.cli("labels", "second").stdout
    assert roadtest.load_report("second", store=project.store).comparison.baseline == "first"
    assert roadtest.online(store=project.store).to_dict()["versions"]

    project.suite(TASKS, rules=RULES)
    assert roadtest.grade("baseline", suite=project.folder, store=project.store).verdicts == then["first"]["verdicts"]
    assert project.run(baseline="baseline").comparison.edited == []


def copy_of_format_0001(location, edit):
    """Fills an empty database with the rows of the released store, with `edit(table, row)` applied to each."""
    source, target = (
        sa.create_engine(f"sqlite:///file:{RELEASED[0]}?immutable=1&uri=true"),
        sa.create_engine(store_url(location)),
    )
    with source.connect() as old, target.begin() as new:
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", str(Path(store.__file__).with_name("migrations")))
        command.upgrade(config, "0001")
        tables = sa.MetaData()
        tables.reflect(old)
        for table in tables.sorted_tables:
            for row in old.execute(table.select()).mappings() if table.name != "roadtest_version" else ():
                new.execute(table.insert(), edit(table.name, dict(row)))
    source.dispose()
    target.dispose()


def add_warnings_of_format_0001(table, row):
    def warning(text):
        return {"en": text, "zh": "…"}

    body = json.loads(row["body"]) if table in ("runs", "trials") else None
    if table == "runs" and row["name"] == "imported":
        body["warnings"] = [warning("No trace names these tasks of the suite: a, b (+3)"), warning("another")]
    elif table == "runs" and row["name"] == "first":
        body |= {
            "judge_calibrated": True,
            "warnings": [warning("the judge's calibration file a b.json does not exist")],
        }
    elif table == "trials" and row["task"] == "退款":
        body["trace"]["warnings"] = [
            warning("The root span has not arrived, so the trace may be incomplete."),
            warning("Some of the trace's spans never arrived, so only what is certain was graded."),
        ]
    else:
        return row
    return row | {"body": json.dumps(body).encode()}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_state_that_format_0001_kept_in_warnings_becomes_fields(project, request, database):
    if database == "postgres":
        project.store = request.getfixturevalue("postgres_url")
    copy_of_format_0001(project.store, add_warnings_of_format_0001)
    assert [trial.trace.span_status for trial in project.trials("live")] == [None, "pending"]
    trace = project.by_task("first")["退款"].trace
    assert (trace.span_status, trace.root_missing, trace.output) == ("incomplete", True, "half \ud83d \x00")
    report = roadtest.load_report("imported", store=project.store)
    assert (list(report.run.tasks), [each.en for each in report.run.warnings]) == (["a", "b"], ["another"])
    assert report.gate.status == "undecided"
    run = roadtest.load_report("first", store=project.store).run
    assert (run.judge_calibrated, run.judge_file, run.warnings) == (False, "a b.json", [])
    with store.Store(project.store) as opened:
        labels = Queue(opened, opened.find("second")).labels
        [label], [change] = labels.all(), labels.history()
        assert (label.trial, label.reviewer, label.verdict, label.note) == ("twice.0.0", "fixture", "fail", "付了两次")
        assert (change.action, change.note, change.changed_at) == ("import", label.note, label.labelled_at)
        labels.delete(label.trial, label.reviewer, "Ann")
        assert [each.action for each in labels.history()] == ["delete", "import"]

    with receiving(project) as live:
        live.wait(1000)
    assert [(trial.trace.span_status, trial.verdict) for trial in project.trials("live")][1] == (None, "fail_process")
