"""Trust in a judge follows the labels, records and files as they are now, in old runs too."""

import json

import pytest
from ruamel.yaml import YAML

import roadtest
from tests.review.runs import imported
from tests.review.test_with_a_judge import ANSWERS, configure  # noqa: F401
from tests.server.traffic import Live, chats
from tests.support.internals import Queue, QueueAnswer, Store, import_labels, open_suite
from tests.support.project import task


class Team:
    """Two runs of one judge, which is right about every answer."""

    def __init__(self, project, configure, **judge):  # noqa: F811
        self.project, self.configure, self.judge = project, configure, judge
        for name in ("first", "second"):
            self.run(name)

    def run(self, name, **changes):
        return imported(self.project, name, ANSWERS, suite=self.configure(**self.judge | changes))

    def label(self, run, *, agreeing):
        rows = "".join(f"t{n},{(n % 2 == 0) == agreeing}\n" for n in range(6))
        file = self.project.folder / self.project.write("labels.csv", "item,human\n" + rows)
        import_labels(run, file, reviewer="model", store=self.project.store)

    def record(self, run, **options):
        out = self.project.folder / self.judge["calibration"] if "calibration" in self.judge else None
        return roadtest.calibrate(run, store=self.project.store, **{"out": out, **options})

    def standings(self):
        """What the reports and gates of all the runs say."""
        store, found = self.project.store, set()
        for stored in roadtest.runs(store=store):
            for report in (stored, roadtest.gate(stored.run.id, suite=self.project.folder, store=store)):
                failed = "measured and failed" in str(report.warnings)
                assert failed == report.run.judge_failed == ("measured and failed" in str(report.gate.reasons))
                assert report.gate.status == ("passed" if report.run.judge_calibrated else "undecided")
                found.add("failed" if failed else "calibrated" if report.run.judge_calibrated else "unknown")
        return found


@pytest.fixture(params=[{}, {"calibration": "judge.json"}], ids=["store", "file"])
def team(request, project, configure):  # noqa: F811
    team = Team(project, configure, **request.param)
    team.label("first", agreeing=True)
    assert team.standings() == {"unknown"}
    assert team.record("first").trusted
    assert team.standings() == {"calibrated"}
    return team


def test_changed_labels_take_trust_away_and_corrected_ones_give_it_back(team, project):
    team.label("first", agreeing=False)
    assert team.run("third").gate.status == "undecided"
    assert team.standings() == {"failed"}
    assert roadtest.compare("first", "second", store=project.store).gate.status == "undecided"
    team.label("first", agreeing=True)
    assert team.standings() == {"calibrated"}
    with Store(project.store) as store:
        Queue(store, store.find("first")).delete("t0", "model")
    assert team.standings() == {"unknown"}


def test_good_labels_do_not_cancel_a_failure_on_other_labels(team, project):
    team.label("second", agreeing=False)
    result = team.record("first", out=project.folder / "again.json")
    assert not result.trusted and "6 labels of second" in result.reasons[0].en
    assert json.loads((project.folder / "again.json").read_text())["agreement"] == 0
    assert team.standings() == {"failed"}
    project.write("export.jsonl", project.cli("export", "first").stdout)
    elsewhere = roadtest.import_traces(project.folder / "export.jsonl", store=project.folder / "other.db")
    assert (elsewhere.gate.status, elsewhere.run.judge_failed) == ("undecided", True)


def test_neither_a_deleted_label_nor_a_larger_draw_hides_a_failure(project, configure):  # noqa: F811
    team = Team(project, configure)
    team.label("first", agreeing=True)
    team.record("first")
    imported(project, "large", ANSWERS * 2, suite=project.folder)
    with Store(project.store) as store:
        queue = Queue(store, store.find("large"))
        for n in range(12):
            queue.answer(f"t{n}", QueueAnswer("pass"), blind=False)
        queue.delete("t0", "")
        queue.draw_more(10)
    assert team.standings() == {"failed"}


@pytest.mark.parametrize(
    ("team", "change"),
    [({}, {"instructions": "Be lenient."}), ({"calibration": "judge.json"}, {"model": "another"})],
    indirect=["team"],
)
def test_a_changed_judge_starts_again_and_leaves_the_old_one_alone(team, project, change):
    team.run("second again")
    assert team.run("third", **change).run.judge_calibrated is False
    is_good = team.record("first", suite=project.folder).trusted
    old, new = (roadtest.load_report(name, store=project.store).run for name in ("second again", "third"))
    assert (old.judge_calibrated, new.judge_calibrated, new.judge_failed) == (True, is_good, not is_good)
    assert is_good == ("model" in change)
    team.label("first", agreeing=False)
    assert roadtest.load_report("third", store=project.store).run.judge_failed


def test_a_version_that_the_suite_names_does_not_hide_a_changed_judge(project, configure):  # noqa: F811
    def run(name, **judge):
        file = configure(**judge) / "roadtest.yaml"
        project.write(file.name, YAML(typ="safe").load(file) | {"versions": {"judge": "ours"}})
        return imported(project, name, ANSWERS, suite=file).run

    team = Team(project, configure)
    run("named")
    team.label("named", agreeing=True)
    team.record("named")
    assert (run("same").judge_calibrated, run("changed", model="another").judge_calibrated) == (True, False)


@pytest.mark.parametrize("team", [{"calibration": "judge.json"}], indirect=True)
def test_a_failure_on_a_sheet_counts_until_that_sheet_passes(team, project):
    for agreeing, standing in ((False, "failed"), (True, "calibrated")):
        rows = [f"{n},{(n % 2 == 0) == agreeing},It is polite.,{answer}" for n, answer in enumerate(ANSWERS)]
        file = project.folder / project.write("set.csv", "\n".join(["item,human,rubric,output", *rows]))
        roadtest.calibrate(file, suite=project.folder, store=project.store)
        assert team.standings() == {standing}


def test_a_file_that_is_edited_or_removed_is_noticed(project, configure):  # noqa: F811
    team, file = Team(project, configure, calibration="judge.json"), project.folder / "judge.json"
    team.label("first", agreeing=True)
    team.record("first", out=None)
    assert team.standings() == {"unknown"}
    team.record("first")
    released = {key: value for key, value in json.loads(file.read_text()).items() if key != "run"}
    for edit, standing in [({}, "calibrated"), ({"kappa": 0.1}, "failed"), ({"agreement": None}, "unknown")]:
        file.write_text(json.dumps(released | edit))
        assert team.standings() == {standing}
    file.write_text(json.dumps(released | {"agreement": 80}))
    assert "cannot be read" in str(roadtest.load_report(store=project.store).gate.reasons)
    file.unlink()
    assert team.standings() == {"unknown"}
    file.write_text(json.dumps(released))
    team.label("first", agreeing=False)
    assert team.standings() == {"failed"}


def decision(project, run):
    return roadtest.gate(run, store=project.store).gate.status


def test_a_judge_that_failed_leaves_runs_undecided_without_any_gate(project, configure):  # noqa: F811
    team = Team(project, configure, required=False)
    assert decision(project, "second") == "passed"
    team.label("first", agreeing=False)
    (reason,) = roadtest.gate("second", store=project.store).gate.reasons
    assert (reason.kind, "roadtest calibrate" in reason.next_step.en) == ("uncalibrated", True)
    with Store(project.store) as store:  # five wrong of five: the sixth label could not save it
        Queue(store, store.find("first")).delete("t0", "model")
    assert decision(project, "second") == "undecided"
    team.label("first", agreeing=True)
    assert decision(project, "second") == "passed"


def test_one_slip_among_labels_that_are_all_passes_is_no_failure(project, configure):  # noqa: F811
    team = Team(project, configure)
    team.label("first", agreeing=True)
    team.record("first")
    imported(project, "healthy", ["Thank you."] * 9 + ["Go away."], suite=project.folder)
    with Store(project.store) as store:
        for n in range(10):
            Queue(store, store.find("healthy")).answer(f"t{n}", QueueAnswer("pass"), blind=False)
    assert team.standings() == {"calibrated"}


def test_a_verdict_on_a_rubric_stays_with_the_runs_that_it_graded(project, configure):  # noqa: F811
    team = Team(project, configure, rubric="Be lenient.")
    team.label("first", agreeing=True)
    team.run("fixed", rubric="It is polite.")
    assert roadtest.load_report("fixed", store=project.store).run.judge_failed
    assert roadtest.calibrate("first", suite=project.folder, store=project.store).trusted
    assert [decision(project, each) for each in ("first", "second", "fixed")] == ["undecided", "undecided", "passed"]
    assert not roadtest.calibrate("first", suite=configure(rubric="Be more lenient."), store=project.store).trusted
    assert roadtest.load_report("fixed", store=project.store).run.judge_failed is False


def test_a_sheet_that_is_cut_short_does_not_erase_its_failure(project, configure):  # noqa: F811
    Team(project, configure, required=False)
    rows = [f"{n},{n % 2 == 1},It is polite.,{answer}" for n, answer in enumerate(ANSWERS)]
    for kept in (rows, ["0,pass,It is polite.,Thank you."]):
        file = project.folder / project.write("set.csv", "\n".join(["item,human,rubric,output", *kept]))
        roadtest.calibrate(file, suite=project.folder, store=project.store)
        assert decision(project, "second") == "undecided"


def test_a_failure_follows_a_shard_to_a_store_that_trusts_the_judge(project, configure):  # noqa: F811
    team = Team(project, configure)
    team.label("first", agreeing=True)
    team.record("first")
    suite, other = YAML(typ="safe").load(project.folder / "roadtest.yaml"), project.folder / "other.db"
    roadtest.import_traces(project.folder / "first.jsonl", suite=project.folder, store=other)
    rows = "".join(f"t{n},{n % 2 == 1}\n" for n in range(6))
    import_labels("latest", project.folder / project.write("bad.csv", "item,human\n" + rows), store=other)
    project.suite([task("a"), task("b")], **suite)
    project.cli("run", "--shard", "1/2", "--repeats", 1, "--name", "one")
    project.env = {"ROADTEST_STORE": str(other)}
    done = project.cli("run", "--shard", "2/2", "--repeats", 1)
    assert "measured and failed" in done.stderr  # before its first trial
    project.env = {}
    code, merged = project.json("merge", "one", other)
    assert (code, merged["run"]["judge_failed"]) == (3, True)


def test_labels_on_live_traffic_measure_the_judge_that_graded_it(project, configure):  # noqa: F811
    def receive(numbers, **judge):
        with open_suite(configure(required=False, **judge)) as suite, Store(project.store) as store:
            live = Live(store, suite)
            live.send(*(span for n in numbers for span in chats(n)))
            live.wait(200)
            for each in live.trials():
                Queue(store, store.find("live")).answer(each.id, QueueAnswer("fail"), blind=False)

    Team(project, configure, required=False)
    receive(range(1, 7))
    assert decision(project, "second") == "undecided"
    receive([7], model="another")
    assert decision(project, "second") == "undecided"
    assert not roadtest.load_report("live", store=project.store).run.judge_failed
    assert roadtest.calibrate("live", store=project.store).unanswered >= 6
