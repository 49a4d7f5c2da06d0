import json
import re

import pytest
from msgspec.structs import replace

import roadtest
from tests.analysis.made import outcomes, run_of, trial
from tests.support.internals import Origin, Store, StoredTrial
from tests.support.project import task

STEADY = {f"easy{at}": "PPPPP" for at in range(10)}


def keep(project, name, trials, infos=None, **fields):
    run = run_of(trials, infos, name=name, **fields)
    with Store(project.store) as store:
        store.add_run(run)
        store.save(run, [StoredTrial(each, at) for at, each in enumerate(trials)])


def test_a_baseline_file_serves_where_there_is_no_store(project):
    project.suite([task("pays"), task("退款", [])], repeats=2)
    project.run()
    done = project.cli("baseline", "latest", "--out", "ci/baseline.json")
    assert done.returncode == 0
    assert "did not pass its gate" in done.stderr
    assert "fewer than 5" in done.stderr
    lines = (project.folder / "ci/baseline.json").read_text(encoding="utf-8").splitlines()
    assert [line.split('"')[1] for line in lines if "scored" in line] == ["pays", "退款"]

    project.store = str(project.folder / "another.db")
    report = project.run(baseline=str(project.folder / "ci/baseline.json"))
    assert (report.exit_code, report.comparison.slices["all"].baseline) == (0, 0.5)
    (project.folder / "ci/baseline.json").unlink()
    assert project.cli("gate", "latest").returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_file_that_windows_saved_again(project, encoding):
    keep(project, "old", outcomes(退款="PF"))
    file = project.folder / "b.json"
    roadtest.baseline("old", out=file, store=project.store)
    file.write_text(file.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert roadtest.compare(file, "old", store=project.store).slices["all"].tasks == 1


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (None, "cannot be read"),
        ("{\n<<<<<<< HEAD\n", r"b\.json:2: this is not a baseline"),
        ("[" * 100_000, "not a baseline"),
        ({"schema_version": 2, "run": "x", "tasks": {}}, "schema_version"),
        ({"schema_version": 1, "run": "x", "tasks": {"a": {"passes": 2, "scored": 1}}}, "more passes"),
    ],
    ids=["missing", "conflict", "deep", "newer", "impossible"],
)
def test_a_bad_baseline_file_is_bad_input(project, content, hint):
    keep(project, "new", outcomes(a="P"))
    if content:
        project.write("b.json", content)
    with pytest.raises(roadtest.InputError, match=hint):
        roadtest.compare(str(project.folder / "b.json"), "new", store=project.store)


@pytest.mark.parametrize(
    ("letters", "status", "hint"), [("P", "interrupted", "did not finish"), ("L", "complete", "scored no")]
)
def test_a_run_without_results_cannot_be_a_baseline(project, letters, status, hint):
    keep(project, "old", outcomes(a=letters), status=status)
    with pytest.raises(roadtest.InputError, match=hint):
        roadtest.baseline("old", store=project.store)


def test_a_baseline_that_cannot_be_written_is_not_approved(project):
    keep(project, "old", outcomes(a="P"))
    with pytest.raises(roadtest.InputError, match="cannot be written"):
        roadtest.baseline("old", out=project.folder, store=project.store)
    with pytest.raises(roadtest.InputError, match="no baseline has been approved"):
        roadtest.gate("baseline", store=project.store)


def test_compare_blocks_a_regressed_slice_and_names_the_command_for_a_suspect(project):
    infos = {"pay": {"tags": ["money"]}}
    for name, letters in (("old", "PPPPP"), ("broken", "FFFFF"), ("suspect", "PPFFF")):
        keep(project, name, outcomes(**STEADY, pay=letters), infos)
    roadtest.baseline("old", store=project.store)
    code, result = project.json("compare", "baseline", "broken")
    assert (code, result["gate"]["status"], result["slices"]["money"]["status"]) == (1, "blocked", "regressed")
    done = project.cli("compare", "old", "suspect")
    assert done.returncode == 3
    assert re.search(r"roadtest run --resume \S+ --baseline old", done.stdout)


@pytest.mark.parametrize(("good", "status"), [("session.repeat < 2", "blocked"), ("session.repeat > 2", "passed")])
def test_a_run_settles_a_suspected_break_with_fresh_trials(project, good, status):
    project.write(
        "moody.py",
        f"""
        from bank import actor

        def agent(session):
            return actor(session) if "hard" not in session.input or {good} else "No."
        """,
    )
    tasks = [task("hard", script={"say": "hard"}), *(task(f"easy{at}") for at in range(4))]
    project.suite(tasks, repeats=5)
    project.run(name="old")
    project.suite(tasks, agent="moody:agent", repeats=5)
    report = project.run(baseline="old")
    assert (report.gate.status, report.scored, len(project.trials())) == (status, 25, 25)
    assert report.comparison.broke[0].divergence.kind == "missing"
    assert roadtest.compare("old", store=project.store).confirmations == report.comparison.confirmations != []


def test_a_stored_run_is_gated_by_the_suite_as_it_is_now(project):
    project.suite([task("good"), task("bad", [])])
    project.run()

    def status(tasks, **threshold):
        project.suite(
            tasks, gates={"thresholds": [{"metric": "pass_rate", "min": 0.5}, *([threshold] if threshold else [])]}
        )
        return roadtest.gate(suite=project.folder, store=project.store).gate.status

    assert status([task("good")]) == "passed"
    assert status([task("good"), task("new", tags=["x"])], metric="pass_rate", min=1, tag="x") == "passed"
    assert status([task("bad", [], tags=["x"])], metric="pass_rate", min=1, tag="x") == "blocked"
    assert status([task("bad", [], must_pass=True)]) == "blocked"
    assert roadtest.gate(store=project.store).gate.status == "blocked"
    with pytest.raises(roadtest.InputError, match=r"roadtest\.yaml:1: .*did you mean 'loops'"):
        status([task("good")], metric="lops", max=1)


def test_a_task_that_neither_agent_passes_points_to_the_task(project):
    project.suite(
        [task("good"), task("impossible", [])],
        agents={"a": {"python": "bank:actor"}, "b": {"python": "bank:async_actor"}},
    )
    layers = [project.run(agent=name, name=name).failures[0].layer for name in "ab"]
    assert layers == ["prompt", "eval_bug"]
    code, ranking = project.json("rank", "a", "b")
    assert (code, [each["rank"] for each in ranking["standings"]], ranking["never_passed"]) == (
        0,
        [1, 1],
        ["impossible"],
    )
    with pytest.raises(roadtest.InputError, match="two different runs"):
        roadtest.rank("b", "latest", store=project.store)


def test_a_canary_that_users_take_over_more_often(project):
    trials = [
        trial(None, "ungraded", id=f"{version}-{at}", trace={"origin": Origin(format="plain", version=version)})
        for version in ("v1", "[red]v2")
        for at in range(100)
    ]
    for at, each in enumerate(trials):
        each.trace = replace(each.trace, signals={"takeover": at >= 170}, started_at=f"2026-03-0{1 + at % 2}T10:00:00Z")
    keep(project, "live", trials, kind="live", status="running", planned=None)
    done = project.cli("online", "--window", "1d", "--compare", "v1", "[red]v2")
    assert done.returncode == 1
    assert "2026-03-02" in done.stdout
    assert "[red]v2 is worse in takeover_rate" in done.stdout
    found = roadtest.online(since="2026-03-02", compare=("[red]v2", "v1"), store=project.store)
    assert (found.exit_code, [each["traces"] for each in json.loads(json.dumps(found.to_dict()))["versions"]]) == (
        3,
        [50, 50],
    )
    for wrong in ({"window": "0d"}, {"window": "daily"}, {"since": "March"}):
        with pytest.raises(roadtest.InputError, match="such as"):
            roadtest.online(store=project.store, **wrong)


def test_a_tag_that_no_task_or_trace_has_is_bad_input(project):
    project.write("log.json", {"task_id": "a", "tags": ["payments"], "success": True, "steps": []})
    roadtest.import_traces(project.folder / "log.json", store=project.store)

    def gate(tag):
        project.write("roadtest.yaml", {"gates": {"thresholds": [{"metric": "pass_rate", "min": 1, "tag": tag}]}})
        return roadtest.gate(suite=project.folder, store=project.store)

    assert gate("payments").exit_code == 0
    with pytest.raises(roadtest.InputError, match="did you mean 'payments'"):
        gate("paymnts")


def test_an_import_that_skipped_records_is_undecided_until_they_are_mended(project):
    good = json.dumps({"task_id": "a", "success": True, "steps": []}) + "\n"

    def imported(file, text):
        path = project.folder / project.write(file, text)
        return roadtest.import_traces(path, name="log", store=project.store).gate

    assert [reason.kind for reason in imported("a.jsonl", good + '{"steps": [\n' + good).reasons] == ["unread"]
    assert imported("b.jsonl", good).status == "undecided"
    project.write("roadtest.yaml", {"rules": [{"secret": "x"}]})
    assert roadtest.grade("log", suite=project.folder, store=project.store).exit_code == 3
    assert imported("a.jsonl", good * 3).status == "passed"


def test_a_run_knows_its_own_baseline_although_an_older_version_stored_it(project):
    infos = {"a": {"utterances": 2}}
    keep(project, "old", outcomes(a="PPPPP", **STEADY), infos)
    roadtest.baseline("old", out=project.folder / "old.json", store=project.store)
    older = json.loads((project.folder / "old.json").read_text(encoding="utf-8"))
    older["tasks"]["a"]["path"] = older["tasks"]["a"].pop("paths")["0"]
    keep(project, "new", outcomes(a="PPFFF", **STEADY), infos, baseline="old")
    with Store(project.store) as store:
        store.attach(store.find("new"), "baseline", json.dumps(older).encode())
    assert roadtest.compare("old", "new", store=project.store).gate == roadtest.gate("new", store=project.store).gate
