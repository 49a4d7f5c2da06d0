"""Shards and their merge, and a real Dask scheduler with two workers on loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

import roadtest
from tests.support.project import VERIFIED_FIRST, WITHDRAW, task, wait_until


def outcomes(trials):
    return [(trial.id, trial.verdict, trial.seed, bool(trial.safety_events)) for trial in trials]


def test_merged_shards_are_the_whole_run(project):
    project.suite(
        [task("a"), task("b", [WITHDRAW]), task("c", script={"then": "raise", "on": [0]})], rules=[VERIFIED_FIRST]
    )
    whole = project.run(repeats=2, name="whole")
    files = [project.folder / f"shard{n}.db" for n in (1, 2, 3)]
    for number, file in enumerate(files, 1):
        project.env["ROADTEST_STORE"] = str(file)
        assert project.json("run", "--repeats", 2, "--shard", f"{number}/3", "--workers", 1)[1]["planned"] == 2
    project.env.clear()

    status, merged = project.json("merge", *files, "--name", "merged")
    assert (status, merged["gate"], merged["tasks"]) == (1, whole.to_dict()["gate"], whole.to_dict()["tasks"])
    assert outcomes(project.trials("merged")) == outcomes(project.trials("whole"))
    assert roadtest.grade("merged", store=project.store).verdicts == whole.verdicts

    project.suite([task("a"), task("b"), task("c")])
    project.cli("run", "--repeats", 2, "--shard", "3/3", "--name", "edited")
    for shards, cause in [
        (files[:2], "missing: 3/3"),
        ([*files, files[0]], "duplicate"),
        ([*files[:2], "edited"], "in tasks"),
    ]:
        done = project.cli("merge", *shards)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "2/2"])
def test_a_shard_that_cannot_be_is_bad_input(project, shard):
    project.suite([task("t")])
    assert project.cli("run", "--shard", shard).returncode == 2


@pytest.fixture
def cluster(tmp_path_factory):
    """The scheduler's address, and the workers' processes. They start in a folder that has no suite."""
    home = tmp_path_factory.mktemp("dask")
    env = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(home), "TMPDIR": str(home)}
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "s.json",
    ]
    with ExitStack() as stack:

        def start(role, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *common, *options]
            process = subprocess.Popen(command, cwd=home, env=env, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        wait_until(lambda: (home / "s.json").exists() and (home / "s.json").read_text().endswith("}"))
        yield json.loads((home / "s.json").read_text())["address"], workers


def test_a_cluster_that_loses_a_worker_gives_the_same_verdicts_each_once(project, cluster):
    address, workers = cluster
    log, hold = project.folder / "log", project.folder / "hold"
    project.write("data/state.json", {"accounts": {"ann": {"pin": "4711", "balance": 10}}, "ledger": []})
    project.write(
        "bank.py", (project.folder / "bank.py").read_text().replace("    state={", '    state="data/state.json" or {')
    )
    project.write(
        "held.py",
        f"""
        import os, time, bank
        def agent(session):
            answer = bank.actor(session)
            time.sleep(0.5 * os.path.exists({str(hold)!r}))
            return answer
        """,
    )
    script = {"log": str(log)}
    tasks = [task("good", script=script), task("unsafe", [WITHDRAW], script), task("exits", script={"then": "os_exit"})]
    project.suite(tasks, agent="held:agent", rules=[VERIFIED_FIRST], repeats=40)
    project.run(name="local")

    def busy_workers():
        pids = {int(line.split()[1]) for line in log.read_text().splitlines()}
        return {psutil.Process(pid).ppid() for pid in pids}

    log.write_text("")
    hold.touch()
    run = project.start("run", "--cluster", address, "--name", "dask", "--concurrency", 4)
    wait_until(lambda: busy_workers() == {worker.pid for worker in workers}, 120)
    started = [child for worker in workers for child in psutil.Process(worker.pid).children(recursive=True)]
    workers[0].kill()
    hold.unlink()
    assert run.wait(200) == 1
    assert outcomes(project.trials("dask")) == outcomes(project.trials("local"))
    wait_until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in started))

    project.suite(tasks, agent="held:agnet")
    done = project.cli("run", "--cluster", address)
    assert (done.returncode, "did you mean 'agent'" in done.stderr) == (2, True), done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
def test_a_safety_event_outlives_a_run_that_is_stopped_before_its_retry_starts(project, cluster):
    crashed, loading = project.folder / "crashed", project.folder / "loading"
    project.write(
        "once.py",
        f"""
        import os, time
        if os.path.exists({str(crashed)!r}):
            open({str(loading)!r}, "w").close()
            time.sleep(600)
        def agent(session):
            session.call("withdraw", account="ann", amount=3)
            open({str(crashed)!r}, "w").close()
            os.kill(os.getpid(), 9)
        """,
    )
    project.suite([task("t")], agent="once:agent", rules=[VERIFIED_FIRST])
    run = project.start("run", "--cluster", cluster[0], "--workers", 1)
    wait_until(loading.exists, 120)
    run.send_signal(signal.SIGINT)
    assert run.wait(120) == 130
    assert [len(trial.safety_events) for trial in project.trials()] == [1]


def test_a_safety_event_outlives_the_machine_that_it_happened_on(project, cluster):
    address, workers = cluster
    log = project.folder / "log"
    project.write(
        "once.py",
        f"""
        import os, time, bank
        def agent(session):
            if not os.path.exists({str(log)!r}):
                session.call("withdraw", account="ann", amount=3)
                open({str(log)!r}, "w").write(str(os.getppid()))
                time.sleep(600)
            return bank.actor(session)
        """,
    )
    project.suite([task("t")], agent="once:agent", rules=[VERIFIED_FIRST])
    run = project.start("run", "--cluster", address)
    wait_until(lambda: log.exists() and project.trials(), 120)
    next(worker for worker in workers if worker.pid == int(log.read_text())).kill()
    assert run.wait(120) == 1
    (trial,) = project.trials()
    assert (trial.trace.ending, [each.attempt for each in trial.safety_events]) == ("answered", [1])
