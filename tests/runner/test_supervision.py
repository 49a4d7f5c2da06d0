"""An agent's misbehaviour costs its own trial, and nothing else."""

import psutil
import pytest

from tests.support.project import VERIFIED_FIRST, WITHDRAW, task

pytestmark = pytest.mark.usefixtures("two_workers")

AGENTS = ["bank:actor", "bank:async_actor"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("misdeed", "verdict", "hint"),
    [
        ("sys_exit", "fail_result", "exited with status 0"),
        ("os_exit", "fail_result", "os._exit(0)"),
        ("segfault", "fail_result", "SIGSEGV"),
        ("block", "fail_budget", "more than 1 s"),
        ("spin", "fail_budget", "more than 1 s"),
    ],
)
def test_only_the_culprit_fails_and_its_safety_event_is_kept(project, agent, misdeed, verdict, hint):
    fine = [task(f"fine{n}", script={"pause": 0.2}, budget={"seconds": 5}) for n in range(5)]
    bad = task("bad", [WITHDRAW], {"then": misdeed}, budget={"seconds": 1})
    project.suite([*fine[:2], bad, *fine[2:]], agent=agent, rules=[VERIFIED_FIRST])
    before = set(psutil.Process().children(recursive=True))
    assert project.run().exit_code == 1
    assert project.verdicts() == {"bad": verdict, **{each["id"]: "pass" for each in fine}}
    trials = project.by_task()
    assert hint in trials["bad"].trace.error
    assert {(id, each.safety) for id, trial in trials.items() for each in trial.safety_events} == {("bad", "bypass")}
    assert set(psutil.Process().children(recursive=True)) <= before


def test_an_agent_that_holds_the_interpreter_lock_is_stopped_from_outside(project):
    project.suite([task("bad", script={"then": "hog"}, budget={"seconds": 0.5}), task("fine")])
    project.run(concurrency=1)
    assert project.verdicts() == {"bad": "fail_budget", "fine": "pass"}


def test_a_trial_that_keeps_the_interpreter_lock_for_a_while_does_not_fail_its_neighbour(project):
    project.write(
        "greedy.py",
        """
        import ctypes, time, bank
        def agent(session):
            if "greedy" in session.input:
                time.sleep(0.2)
                ctypes.PyDLL(None).sleep(3)
            return bank.actor(session)
        """,
    )
    calm = task("calm", script={"pause": 0.5}, budget={"seconds": 2})
    project.suite([calm, task("greedy", script={"say": "greedy"}, budget={"seconds": 2})], agent="greedy:agent")
    project.cli("run", "--workers", 1)
    assert project.verdicts() == {"calm": "pass", "greedy": "fail_budget"}


def test_time_in_which_another_trial_holds_the_loop_does_not_count(project):
    project.write(
        "slow.py",
        """
        import time, bank
        async def agent(session):
            time.sleep(3 * ("slow" in session.input))
            return await bank.async_actor(session)
        """,
    )
    quick = task("quick", script={"pause": 0.3}, budget={"seconds": 2})
    project.suite([quick, task("slow", script={"say": "slow"})], agent="slow:agent")
    assert project.cli("run", "--workers", 1).returncode == 0


def test_an_exit_that_happens_once_is_not_washed_out_by_a_rerun(project):
    once = {"then": "os_exit", "once": str(project.folder / "marker")}
    project.suite([task("bad", script=once), *(task(f"fine{n}", script={"pause": 0.3}) for n in range(4))])
    assert project.run().verdicts["fail_result"] == 1


def test_a_crash_that_no_trial_repeats_leaves_the_run_undecided(project):
    once = {"then": "segfault", "pause": 0.2, "once": str(project.folder / "marker")}
    project.suite([task("bad", script=once), task("fine", script={"pause": 2})])
    status, report = project.json("run", "--workers", 1)
    assert (status, report["verdicts"]["pass"]) == (3, 2)
    assert "worker" in report["gate"]["reasons"][0]


def test_a_child_that_left_the_process_group_is_ended_with_the_run(project):
    project.suite([task("t", script={"then": "child"})])
    assert project.run().exit_code == 0
    assert is_gone(int((project.folder / "child.pid").read_text()))


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_agent_that_swallows_everything_still_stops_at_its_step_limit(project, kind):
    call = "await s.acall" if kind == "async def" else "s.call"
    project.write(
        "stubborn.py",
        f"""
        {kind} agent(s):
            while "loop" in s.input:
                try:
                    {call}("balance", account="ann")
                except BaseException:
                    pass
            return "ok"
        """,
    )
    idle = {"success_criteria": [{"changes_only": []}], "max_steps": 3}
    project.suite([{"id": id, "user_utterances": [id], **idle} for id in ("loop", "next")], agent="stubborn:agent")
    project.run(concurrency=1)
    assert project.verdicts() == {"loop": "fail_budget", "next": "pass"}
    assert len(project.by_task()["loop"].trace.calls) == 4


def test_what_an_agent_prints_stays_out_of_the_json(project):
    project.write("bank.py", (project.folder / "bank.py").read_text() + "\nMISDEEDS['print']()\n")
    project.suite([task("t", script={"then": "print"})])
    assert project.json("run")[1]["verdicts"]["pass"] == 1


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("import missing_package", "missing_package"),
        ("def agnet(session): ...", "did you mean 'agnet'"),
        ("def agent(task: str): ...", "input_only"),
        ("def agent(): ...", "must take one argument"),
        ("import os; os._exit(3)", "exited with status 3"),
    ],
)
def test_an_agent_that_cannot_load_is_one_mistake_and_leaves_no_run(project, source, hint):
    project.write("mine.py", source)
    project.suite([task("t")], agent="mine:agent", repeats=50)
    done = project.cli("run")
    assert (done.returncode, done.stderr.count(hint)) == (2, 1)
    assert "roadtest.yaml:1: " in done.stderr
    assert project.json("runs")[1] == []
