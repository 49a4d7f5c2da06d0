"""Makes a store of the current format, with every kind of record: `python -m tests.store.released.make 0004`."""

import csv
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import roadtest
from tests.server import traffic
from tests.support.model_server import ModelServer
from tests.support.project import VERIFY, WITHDRAW, Project, task, wait_until
from tests.support.server import serving

LOST_REPLY = {"faults": [{"tool": "withdraw", "call": 1, "error": "TIMEOUT", "when": "after"}]}
TASKS = [
    task("退款", script={"say": "half \ud83d \x00"}, tags=["money"], setup={"state": {"note": 1}}),
    task("twice", [VERIFY, WITHDRAW, WITHDRAW], setup=LOST_REPLY),
    task("outage", script={"then": "outage"}),
]


def fill(project):
    with ModelServer(["Nothing to do."]) as model:
        project.suite([task("recorded")], agent={"model": "m", "base_url": model.url})
        project.run(name="recorded")
    with traffic.receiving(project) as live:
        live.send(*traffic.chats(1, traffic.VERIFY, traffic.WITHDRAW), *traffic.turn(9, traffic.WITHDRAW))
        live.receiver.take_signals({traffic.trace_id(1): {"resolved": True}})
    project.suite(TASKS, rules=traffic.RULES)
    project.run(name="first")
    roadtest.baseline("first", store=project.store)
    project.run(name="second", baseline="baseline")
    project.write("labels.csv", "item,human,note\ntwice.0.0,fail,付了两次\n")
    assert project.cli("labels", "second", "--import", "labels.csv", "--reviewer", "fixture").returncode == 0
    log = project.write("log.json", {"success": True, "steps": [{"step_type": "agent_output", "content": "ok"}]})
    roadtest.import_traces(project.folder / log, name="imported", store=project.store)
    without_last_line = project.cli("export", "second").stdout.rstrip("\n").rpartition("\n")[0]
    export = project.write("export.jsonl", without_last_line)
    roadtest.import_traces(project.folder / export, name="copied", store=project.store)
    with serving(project) as server:
        for action, verdict in [("label", "pass"), ("settle", "fail")]:
            form = {"verdict": verdict, "reviewer": "browser", "note": f"a {action}"}
            assert not server.post(f"/runs/second/{action}?trial=twice.0.0", data=form).is_error
        wait_until(lambda: rows(project, "search_texts") == rows(project, "trials"))


def rows(project, table):
    with closing(sqlite3.connect(project.store)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def contents(project):
    """What a user can get out of the store."""
    return {
        report.run.name: {
            "verdicts": report.verdicts,
            "gate": report.gate.status,
            "labels": list(csv.DictReader(project.cli("labels", report.run.id).stdout.lstrip("\ufeff").splitlines())),
            "trials": [json.loads(line) for line in project.cli("export", report.run.id).stdout.split("\n") if line],
        }
        for report in roadtest.runs(store=project.store)
    }


if __name__ == "__main__":
    target = Path(__file__).with_name(f"{sys.argv[1]}.db")
    with tempfile.TemporaryDirectory() as folder:
        made = Project(folder)
        fill(made)
        target.with_suffix(".json").write_text(json.dumps(contents(made)) + "\n", encoding="utf-8")
        with closing(sqlite3.connect(made.store)) as db:
            db.executescript("UPDATE runs SET report = NULL; VACUUM;")
        shutil.copyfile(made.store, target)
