import os
import signal

import psutil
import pytest

import roadtest
from tests.support.project import VERIFIED_FIRST, WITHDRAW, task, wait_until

pytestmark = pytest.mark.usefixtures("two_workers")


def started(log):
    return [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []


def stored(project):
    try:
        return len(project.trials())
    except roadtest.InputError:
        return 0


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_run_stopped_after_two_of_five_keeps_two_and_resumes_three(project, how, status):
    log = project.folder / "log"
    script = {"log": str(log), "then": "spin", "on": [2], "once": str(project.folder / "marker")}
    project.suite([task("t", script=script)], agent="bank:async_actor", repeats=5)
    run = project.start("run", "--concurrency", 1)
    wait_until(lambda: len(started(log)) == 3 and stored(project) == 2 and (project.folder / "marker").exists())
    children = psutil.Process(run.pid).children(recursive=True)
    os.killpg(run.pid, how)
    assert run.wait(30) == status
    wait_until(lambda: not alive(children))
    assert roadtest.load_report(store=project.store).exit_code == 3
    assert project.cli("run", "--resume", "latest").returncode == 0
    assert [repeat for repeat, _ in started(log)] == [0, 1, 2, 2, 3, 4]
    assert [trial.repeat for trial in project.trials()] == [0, 1, 2, 3, 4]


def test_a_worker_killed_from_outside_costs_no_trial(project):
    log = project.folder / "log"
    script = {"log": str(log), "then": "block", "on": [1], "once": str(project.folder / "marker")}
    project.suite([task("t", script=script)], repeats=3)
    run = project.start("run", "--concurrency", 1)
    wait_until((project.folder / "marker").exists)
    os.kill(started(log)[-1][1], signal.SIGKILL)
    assert run.wait(60) == 0
    assert [len(trial.attempts) for trial in project.trials()] == [0, 1, 0]


def test_resuming_retries_outages_and_keeps_their_safety_events(project):
    project.write(
        "outage.py",
        """
        import pathlib, bank, roadtest
        def agent(session):
            if pathlib.Path(__file__).with_name("mended").exists():
                return bank.actor(session)
            session.call("withdraw", account="ann", amount=3)
            raise roadtest.InfraError("down")
        """,
    )
    project.suite([task("t")], agent="outage:agent", rules=[VERIFIED_FIRST])
    assert project.run().verdicts["error_infra"] == 1
    project.write("mended", "")
    report = roadtest.resume(store=project.store)
    assert (report.verdicts["pass"], report.exit_code, report.lost_attempts) == (1, 1, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda p: p.suite([task("t", [WITHDRAW])], agent="mine:agent"), "task 't' was edited"),
        (lambda p: p.suite([task("t"), task("u")], agent="mine:agent"), "task 'u' was added"),
        (lambda p: p.suite([task("t")], agent="bank:actor"), "the agent's settings or code changed"),
        (lambda p: p.write("helper.py", "WORD = 'b'"), "the agent's settings or code changed"),
    ],
)
def test_resuming_after_a_change_is_refused_with_the_cause(project, change, cause):
    project.write("helper.py", "WORD = 'a'")
    project.write("mine.py", "import helper\nfrom bank import actor as agent")
    project.suite([task("t")], agent="mine:agent")
    project.run()
    change(project)
    with pytest.raises(roadtest.InputError, match=cause):
        roadtest.resume(store=project.store)
    assert roadtest.load_report(store=project.store).run.status == "complete"


def test_a_resumed_run_cannot_be_given_other_settings(project):
    project.suite([task("t")])
    project.run()
    done = project.cli("run", "--resume", "latest", "--repeats", 9)
    assert (done.returncode, "--repeats" in done.stderr) == (2, True)
