"""Baselines, grading again and the steps that reports print, as a user meets them."""

import re
import shutil
from pathlib import Path

import httpx
import pytest

import roadtest
from tests.server.traffic import RULES
from tests.store.released import make as released
from tests.support.project import task
from tests.support.server import serving

TASKS = [task(f"t{n}", intent="pay out") for n in range(8)]


def kinds(report):
    return {reason.kind for reason in report.gate.reasons}


def step(report):
    """The command that the report's one open obligation names."""
    (reason,) = report.gate.reasons
    return re.search(r"roadtest .*", reason.next_step.en)[0]


def test_notes_vanished_tasks_and_reproductions(project, cli):
    project.suite(TASKS)
    project.run()
    cli("baseline --out base.json")

    project.suite([each | {"intent": "reworded", "metadata": {"owner": "li"}} for each in TASKS[1:]])
    whole = project.run(baseline="base.json")
    assert (kinds(whole), whole.comparison.edited) == ({"missing_task"}, [])
    assert kinds(roadtest.grade()) == {"missing_task"}
    graded = roadtest.load_report().run.id

    narrow = project.run(baseline="base.json", tasks=["t1"])
    assert "run the whole suite" in narrow.gate.reasons[0].next_step.en
    assert roadtest.gate().run.id == roadtest.baseline().run.id == graded

    with serving(project) as server:
        assert "the suite no longer has 1 task" in httpx.get(f"{server.url}/runs/{whole.run.id}", trust_env=False).text

    cli(step(whole))
    assert cli(f"gate {whole.run.id} --baseline base.json")[0] == 0


def test_a_note_is_no_edit_against_a_baseline_of_the_released_version(project, cli):
    shutil.copyfile(Path(released.__file__).with_name("0001.db"), project.store)
    project.suite([each | {"intent": "reworded"} for each in released.TASKS], rules=RULES)
    report = project.run(baseline="baseline")
    assert (report.comparison.edited, report.comparison.slices["all"].tasks) == ([], 2)


@pytest.mark.parametrize(
    "now", [[task("t0", script={"say": "Done."}), *TASKS[1:]], [*TASKS, task("new")]], ids=["stale", "new"]
)
def test_grading_is_undecided_without_a_fitting_trace(project, cli, now):
    project.suite(TASKS)
    project.run()
    project.suite(now)
    assert [cli("grade")[0], cli("grade")[0], cli("gate")[0]] == [3, 3, 3]
    project.write("export.jsonl", cli("export")[1])
    assert roadtest.import_traces("export.jsonl", name="kept").exit_code == 3
    assert roadtest.import_traces("export.jsonl", name="graded", suite=".").exit_code == 3
    project.suite(TASKS)
    assert cli("grade")[0] == 0


def test_the_printed_step_settles_a_suspect_after_the_baselines_name_has_moved(project, cli, monkeypatch):
    tasks = [each | {"user_utterances": [each["id"]]} for each in TASKS]
    project.suite(tasks, "teller:agent", gates={"margin": 0.5})
    plan = {each["id"]: ["behaves"] for each in tasks}
    monkeypatch.setenv("TELLER", str(project.folder / project.write("plan.json", {"tasks": plan})))
    project.run()
    project.write("plan.json", {"tasks": plan | {"t0": ["idles", "behaves"]}})
    stopped = project.run(baseline="latest", max_cost=8, concurrency=1)
    assert stopped.exit_code == 3
    assert cli(stopped.comparison.settle_command)[0] == 0


def test_an_export_holds_nothing_of_this_machine(project, cli):
    project.suite(TASKS[:1])
    project.run()
    exported = cli("export")[1]
    assert not re.search("salt|journals", exported) and str(project.folder) not in exported


def test_shards_with_different_baselines_do_not_merge(project, cli):
    project.suite(TASKS[:2])
    for number in (1, 2):
        project.write("base.json", {"schema_version": 1, "run": f"old{number}", "tasks": {}})
        cli(f"run --shard {number}/2 --name shard{number} --baseline base.json")
    with pytest.raises(roadtest.InputError, match="differ in the contents of their baseline"):
        cli("merge shard1 shard2")
