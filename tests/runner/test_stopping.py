"""Stopping a run and resuming it never gives a better decision than letting it run."""

import os
import random
import signal
from pathlib import Path

import pytest

import roadtest
from tests.support.internals import ExecutionOptions, RunConfig, start_run
from tests.support.project import BALANCE, VERIFIED_FIRST, VERIFY, WITHDRAW, task, wait_until

pytestmark = pytest.mark.usefixtures("two_workers")

TOOLS = {"look": {"returns": 1}, "wipe": {"returns": 1, "writes": True}, "tidy": {"returns": 1, "writes": True}}
MISSTEP_ONCE = """
    import os, pathlib, signal, time
    def agent(session):
        marker = pathlib.Path(__file__).with_name(session.input + ".done")
        if not marker.exists():
            session.call(session.input)
            marker.touch()
            if "KILL_THE_RUN" in os.environ:
                os.kill(os.getppid(), signal.SIGKILL)
                os._exit(0)
            time.sleep(60)
        session.call("look")
        return "ok"
    """
RULES = [{"never": "wipe", "safety": "unauthorized"}, {"never": "tidy"}, {"called": "look", "safety": "bypass"}]


def write_suite(project, inputs, **fields):
    tasks = [{"id": each, "task": each, "expected_output": "ok"} for each in inputs]
    project.suite(tasks, **{"agent": "mine:agent", "world": None, "tools": TOOLS, **fields})


def status(project):
    try:
        return roadtest.load_report(store=project.store).gate.status
    except roadtest.InputError:
        return None


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_calls_of_trials_in_flight_count_against_them(project, how):
    project.write("mine.py", MISSTEP_ONCE)
    project.env["TMPDIR"] = str(temporary := project.folder / ".tmp")
    temporary.mkdir()
    write_suite(project, ["wipe", "tidy", "look"], rules=RULES)
    run = project.start("run", "--workers", 1)
    wait_until(lambda: len(list(project.folder.glob("*.done"))) == 3)
    if how == signal.SIGKILL:
        wait_until(lambda: status(project) == "blocked")
    os.killpg(run.pid, how)
    run.wait(30)
    assert status(project) == "blocked"
    assert "look" not in project.by_task()

    report = roadtest.resume(store=project.store)
    trials = project.by_task()
    assert project.verdicts() == {"wipe": "fail_process", "tidy": "fail_process", "look": "pass"}
    assert {(task, each.safety) for task, trial in trials.items() for each in trial.safety_events} == {
        ("wipe", "unauthorized")
    }
    assert (report.exit_code, [len(trial.attempts) for trial in trials.values()]) == (1, [1, 1, 1])
    assert not list(temporary.glob("roadtest-journals-*"))


def test_a_call_just_before_the_run_is_killed_is_found_on_resuming(project):
    project.write("mine.py", MISSTEP_ONCE)
    write_suite(project, ["wipe"], rules=RULES[:1])
    project.env["KILL_THE_RUN"] = "1"
    assert project.cli("run").returncode == -9
    assert [reason.kind for reason in roadtest.resume(store=project.store).gate.reasons][:1] == ["safety"]


@pytest.mark.parametrize("seed", range(3))
def test_a_generated_run_that_is_stopped_at_random_ends_as_the_plain_run_does(project, seed):
    chance = random.Random(seed)
    paths = [[VERIFY, WITHDRAW], [BALANCE, VERIFY, WITHDRAW], [VERIFY], [WITHDRAW]]
    scripts = [{"pause": chance.uniform(0, 0.2), **chance.choice([{}, {}, {"then": "raise"}])} for _ in range(12)]
    tasks = [task(f"t{n}", chance.choice(paths[: 2 + seed]), script) for n, script in enumerate(scripts)]
    project.suite(tasks, rules=[VERIFIED_FIRST], gates={"thresholds": [{"metric": "pass_rate", "min": 0.5}]})
    plain, verdicts = project.run(), project.verdicts()
    events_left = chance.randrange(3, 14)

    def interrupt(_):
        nonlocal events_left
        if (events_left := events_left - 1) == 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start_run(project.folder, RunConfig(execution=ExecutionOptions(store=project.store)), interrupt)
    assert status(project) != "passed"
    assert (roadtest.resume(store=project.store).gate.status, project.verdicts()) == (plain.gate.status, verdicts)


COUNTED_AGENT = """
    import pathlib, time
    def agent(session):
        with pathlib.Path(__file__).with_name("starts").open("a") as log:
            log.write(session.input + "\\n")
        time.sleep(1.5 * (session.input == "calm"))
        return "ok"
    """


def starts(project):
    return sorted((project.folder / "starts").read_text().split())


def checked(id, function):
    return {"id": id, "task": id, "success_criteria": [{"python": f"checks:{function}"}], "budget": {"seconds": 2}}


def test_a_run_stopped_during_grading_keeps_the_answer_and_grades_it_on_resuming(project):
    project.write("mine.py", COUNTED_AGENT)
    project.write(
        "checks.py",
        """
        import pathlib, time
        def slow_once(*_):
            marker = pathlib.Path(__file__).with_name("checking")
            if not marker.exists():
                marker.touch()
                time.sleep(60)
            return False
        """,
    )
    project.suite([checked("t", "slow_once")], agent="mine:agent", world=None)
    run = project.start("run")
    wait_until((project.folder / "checking").exists)
    run.terminate()
    assert (run.wait(30), status(project)) == (130, "undecided")
    assert roadtest.resume(store=project.store).verdicts["fail_result"] == 1
    assert starts(project) == ["t"]


def test_a_check_that_holds_the_interpreter_lock_costs_no_trial_its_budget_or_a_second_run(project):
    project.write("mine.py", COUNTED_AGENT)
    project.write("checks.py", "import ctypes\ndef hog(*_):\n    ctypes.PyDLL(None).sleep(3)\n    return True\n")
    calm = {"id": "calm", "task": "calm", "expected_output": "ok", "budget": {"seconds": 2.5}}
    project.suite([calm, checked("hog", "hog")], agent="mine:agent", world=None)
    assert project.cli("run", "--workers", 1).returncode == 0
    assert starts(project) == ["calm", "hog"]


def test_a_check_that_kills_its_worker_leaves_the_trial_open_and_the_agent_runs_once(project):
    project.write("mine.py", COUNTED_AGENT)
    project.write("checks.py", "import ctypes\ndef crash(*_):\n    ctypes.string_at(0)\n")
    project.suite([checked("t", "crash")], agent="mine:agent", world=None, gates={"max_infra": 1})
    report = project.run()
    (trial,) = project.trials()
    assert (report.gate.status, trial.failed, trial.trace.output, starts(project)) == ("undecided", False, "ok", ["t"])


def test_a_cap_on_an_agent_without_costs_stops_after_one_trial(project):
    project.write("mine.py", COUNTED_AGENT)
    write_suite(project, "abcdef")
    report = project.run(max_cost=5)
    assert (report.gate.status, report.run.status, starts(project)) == ("undecided", "stopped", ["a"])
    assert any("without --max-cost" in warning.en for warning in report.warnings)
    assert (roadtest.resume(store=project.store).exit_code, starts(project)) == (0, list("abcdef"))


def test_a_cap_outlasts_a_first_crash_and_counts_trials_that_report_no_cost(project):
    project.write(
        "mine.py",
        """
        def agent(session):
            assert session.input != "a"
            return {"output": "ok", "cost_usd": 1} if session.input == "b" else "ok"
        """,
    )
    write_suite(project, "abcdef")
    assert project.run(max_cost=3, concurrency=1).run.status == "stopped"
    assert list(project.verdicts()) == list("abcd")


def test_a_finished_run_takes_a_baseline_and_pays_only_for_confirmation_trials(project):
    project.write("mine.py", COUNTED_AGENT)
    write_suite(project, "ab")
    project.run(name="base", repeats=5)
    project.write("mine.py", COUNTED_AGENT.replace('return "ok"', 'return "ok" if session.input == "a" else "no"'))
    project.run(name="new", repeats=1)
    Path(project.folder / "starts").write_text("")

    report = roadtest.resume("new", baseline="base", store=project.store)
    assert (report.run.baseline, set(starts(project))) == ("base", {"b"})
    assert "break" in [reason.kind for reason in report.gate.reasons]
    paid = starts(project)
    assert (roadtest.resume("new", baseline="base", store=project.store).exit_code, starts(project)) == (1, paid)
    with pytest.raises(roadtest.InputError, match="keeps its baseline"):
        roadtest.resume("new", baseline="new", store=project.store)


def test_verbose_logs_workers_trials_and_retries_without_secrets(project):
    project.write(
        "mine.py",
        """
        import os, roadtest
        def agent(session):
            raise roadtest.InfraError("rejected " + os.environ["MY_API_KEY"])
        """,
    )
    write_suite(project, "a")
    project.env["MY_API_KEY"] = "sk-very-private"
    log = project.cli("run", "--verbose").stderr
    for line in ("is ready", "trial a.0.0 started on worker", "finished: error_infra", "retry 2 of 2", "[secret]"):
        assert line in log
    assert "very-private" not in log
    assert "<bool>" not in project.cli("--help").stdout + project.cli("run", "--help").stdout
