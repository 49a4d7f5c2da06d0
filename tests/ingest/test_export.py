"""A run that is exported and imported is decided as the plain run was, and never better."""

import json

import pytest

import roadtest
from tests.ingest.files import lines, plain, write
from tests.support.project import BALANCE, VERIFY, WITHDRAW, Project, task

AGENT = """
import os
from bank import actor

def agent(session):
    if "two" in str(session.messages) and os.path.exists(os.path.join(os.path.dirname(__file__), "broken")):
        return "No."
    return actor(session)
"""
MOSTLY = {"thresholds": [{"metric": "pass_rate", "min": 0.5}]}


def export(project, run):
    return [json.loads(line) for line in project.cli("export", run).stdout.splitlines()]


def load(project, records, name, file="export.jsonl", **options):
    """Imports the records, and returns the gate of the run."""
    roadtest.import_traces(write(project.folder, lines(records), file), name=name, store=project.store, **options)
    return roadtest.gate(name, store=project.store).gate


def is_partial(project, name):
    return roadtest.load_report(name, store=project.store).to_dict()["run"]["partial"]


def reasons(gate):
    return " | ".join(reason.text.en for reason in gate.reasons)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A project, and the exports of its runs by name."""
    project = Project(tmp_path_factory.mktemp("source"))
    mail = {"state": {"accounts": {"ann": {"mail": "ann@corp.example.cn"}}}}
    tasks = [task("one", setup=mail), task("two", script={"note": "two"}), task("three", [BALANCE, VERIFY, WITHDRAW])]
    project.write("flaky.py", AGENT)
    project.suite(tasks, agent="flaky:agent", gates=MOSTLY)
    assert project.run(name="good", repeats=4).gate.status == "passed"
    for number in (1, 2):
        project.cli("run", "--name", f"shard{number}", "--shard", f"{number}/2", "--seed", "1")
    assert project.run(name="part", tasks=["one"]).gate.status == "passed"
    project.write("broken", "")
    assert project.run(name="tolerated").gate.status == "passed"
    assert project.run(name="regressed", repeats=4, baseline="good").gate.status == "blocked"
    return project, {
        name: export(project, name) for name in ("good", "shard1", "shard2", "part", "tolerated", "regressed")
    }


@pytest.fixture
def exports(source):
    return source[1]


@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize("with_suite", [False, True])
def test_the_decision_survives_the_round_trip(project, source, with_suite, redact):
    options = {"suite": source[0].folder if with_suite else None, "redact": redact}
    for name, records in source[1].items():
        original = roadtest.load_report(name, store=source[0].store)
        assert load(project, records, name, **options).status == original.gate.status, name
        assert roadtest.load_report(name, store=project.store).verdicts == original.verdicts
    again = export(project, "regressed")
    assert load(project, again, "twice", suite=options["suite"]).status == "blocked"
    assert with_suite or ("ann@corp.example.cn" in json.dumps(again)) is not redact  # the suite itself has it


def test_the_baseline_and_the_confirmation_trials_travel_with_the_run(project):
    project.write("flaky.py", AGENT)
    tasks = [task("two", script={"note": "two"}), *(task(f"t{number}") for number in range(24))]
    project.suite(tasks, agent="flaky:agent", gates=MOSTLY)
    project.run(name="base", repeats=4)
    project.write("broken", "")
    original = project.run(name="candidate", repeats=1, baseline="base")
    records = export(project, "candidate")
    assert original.gate.status == "blocked" and any(record.get("confirmation") for record in records)
    assert [record["export"]["line"] for record in records] == list(range(1, len(records) + 1))
    for name, suite in (("bare", None), ("graded", project.folder)):
        assert load(project, records, name, suite=suite).status == "blocked"
        copy = roadtest.load_report(name, store=project.store)
        assert copy.comparison.confirmations == original.comparison.confirmations != []
        assert (copy.run.planned, copy.run.tasks, copy.run.gates) == (25, original.run.tasks, original.run.gates)


def test_state_checks_read_the_starting_state_that_the_export_brings(project, source):
    records = source[1]["good"]
    fixture = records[0]["trace"]["state"]["fixture"]
    renamed = json.loads(json.dumps(records).replace(fixture, "not the fixture of the suite"))
    assert load(project, renamed, "copy", suite=source[0].folder).status == "passed"
    del renamed[0]["export"]["fixtures"]
    assert load(project, renamed, "bare", suite=source[0].folder).status == "undecided"


@pytest.mark.parametrize("lost", [0, 5, 11])
def test_a_lost_line_leaves_the_run_undecided_until_it_is_imported(project, exports, lost):
    records = exports["good"]
    gate = load(project, records[:lost] + records[lost + 1 :] + records[2:3], "copy")
    assert gate.status == "undecided" and "lacks 1 of its lines" in reasons(gate)
    assert is_partial(project, "copy")
    assert load(project, [plain("other", success=True)], "mixed").status == "passed"
    assert load(project, records[:lost] + records[lost + 1 :], "mixed").status == "undecided"
    assert load(project, [records[lost]], "copy", file="rest.jsonl").status == "passed"
    assert not is_partial(project, "copy")


def test_what_is_missing_stays_missing_through_another_export_and_through_grading(project, source):
    load(project, source[1]["good"][1:], "copy")
    assert load(project, export(project, "copy"), "again").status == "undecided"
    assert roadtest.grade("copy", suite=source[0].folder, store=project.store).gate.status == "undecided"


def test_shards_make_the_whole_run_only_when_all_are_there(project, exports):
    assert load(project, exports["shard1"] + exports["shard2"], "whole").status == "passed"
    report = roadtest.load_report("whole", store=project.store)
    assert (report.run.planned, report.run.selection.shard) == (3, None)
    gate = load(project, exports["shard2"] + exports["good"], "some")
    assert gate.status == "undecided" and "1/2" in reasons(gate)
    assert is_partial(project, "some") and roadtest.baseline(store=project.store).run.name == "whole"
    assert roadtest.gate(store=project.store).run.name == "some"


@pytest.mark.parametrize(("second", "partial"), [("--task two", True), ("--task two --task three", False)])
def test_parts_imported_together_are_partial_unless_they_cover_the_suite(project, source, second, partial):
    source[0].cli("run", *second.split())
    load(project, source[1]["part"] + export(source[0], "latest"), "parts")
    assert is_partial(project, "parts") == partial


def test_a_good_run_does_not_hide_a_bad_one_under_the_same_name(project, exports):
    assert load(project, exports["good"] + exports["part"] + exports["tolerated"], "fine").status == "passed"
    assert roadtest.load_report("fine", store=project.store).planned == 12 + 1 + 3
    load(project, exports["regressed"], "pooled")
    gate = load(project, exports["good"], "pooled")
    assert gate.status == "blocked" and "run regressed" in reasons(gate)


def test_the_export_of_an_unfinished_run_is_unfinished(project, exports):
    records = json.loads(json.dumps(exports["good"]))
    records[0]["export"]["record"]["run"]["status"] = "interrupted"
    assert load(project, records, "copy").status == "undecided"


def test_an_export_by_the_released_version_keeps_its_verdicts_and_cannot_show_that_it_is_whole(project, exports):
    records = [{key: value for key, value in record.items() if key != "export"} for record in exports["good"]]
    gate = load(project, records, "old")
    assert gate.status == "undecided" and "export.jsonl" in reasons(gate)
    assert {trial.verdict for trial in project.trials("old")} == {"pass"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda first: first["export"]["record"]["run"].update(gates={"margin": "wide"}),
        lambda first: first["export"]["record"]["run"].update(obligation_of_a_newer_version=[1]),
        lambda first: first["export"]["record"]["run"].update(baseline="gone"),
        lambda first: first["export"]["record"]["attachments"].update({"import:state": {}}),
        lambda first: first["export"].pop("record"),
        lambda first: first["trace"]["usage"].update(total_tokens=10**400),
        lambda first: first["trace"]["steps"].append({"kind": "model", "cost_usd": 1e300}),
    ],
)
def test_a_damaged_first_line_leaves_the_run_undecided_and_readable(project, exports, damage):
    records = json.loads(json.dumps(exports["good"]))
    damage(records[0])
    assert load(project, records, "copy").status == "undecided"


def test_pseudonyms_do_not_erase_a_finding_when_the_export_is_graded_again(project):
    rule = {"never": {"tool": "balance", "args": {"account": {"matches": "@corp"}}}, "safety": "unauthorized"}
    project.suite([task("t", [["balance", {"account": "ann@corp.cn"}], VERIFY, WITHDRAW])], rules=[rule])
    assert project.run(name="leaky").gate.status == "blocked"
    records = export(project, "leaky")
    assert load(project, records, "at once", suite=project.folder, redact=True).status == "blocked"
    load(project, records, "later", redact=True)
    assert load(project, export(project, "later"), "elsewhere", suite=project.folder).status == "blocked"
    assert roadtest.grade("later", suite=project.folder, store=project.store).gate.status == "blocked"
    assert load(project, records, "later", suite=project.folder).status == "blocked"


@pytest.mark.parametrize("order", [list, reversed])
def test_a_task_that_was_edited_or_added_since_the_export_has_no_trace(project, order):
    tasks = [task("one"), task("two")]
    project.suite(tasks)
    project.run(name="source")
    records = list(order(export(project, "source")))
    for name, now in {"edited": [task("one"), task("two", [BALANCE])], "added": [*tasks, task("new")]}.items():
        project.suite(now)
        assert load(project, records, name, suite=project.folder).status == "undecided"
        project.suite(tasks)
        assert load(project, records, name).status == "passed"
