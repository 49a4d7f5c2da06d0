"""Stops one run 50 times at random moments, resumes it each time, and checks that nothing is lost or left running."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import roadtest

SUITE = """\
agents: {a: {python: "agent:agent"}}
world: agent:world
tasks: [{id: t, user_utterances: [go], success_criteria: [{state: {count: 1}}]}]
"""
AGENT = """\
import asyncio, os, subprocess, time
from roadtest import World

world = World(state={"count": 0})
child = []

@world.tool(writes=True)
def add(ctx):
    ctx.state["count"] += 1

async def agent(session):
    if not child:
        child.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
    await asyncio.sleep(0.1)
    await session.acall("add")
    with open("finished.log", "a") as log:
        log.write(f"{session.repeat} {time.time()} {os.getpid()}\\n")
    return "done"
"""
WAYS = ("kill -9", "Ctrl-C", "kill -9 of a worker, then of the run")


def start(folder: Path, *args: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", "roadtest", "run", *args],
        cwd=folder,
        env={**os.environ, "ROADTEST_STORE": str(folder / "store.db")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finished(folder: Path) -> list[tuple[int, float, int]]:
    """Each time that the agent finished a trial: its repeat, the time and the worker."""
    lines = (folder / "finished.log").read_text(encoding="utf-8").splitlines()
    return [(int(repeat), float(at), int(pid)) for repeat, at, pid in map(str.split, lines)]


def stored(folder: Path) -> list[int]:
    return [trial.repeat for trial in roadtest.load_trials(store=folder / "store.db") if trial.verdict == "pass"]


def left_running(folder: Path) -> list[psutil.Process]:
    """The processes that still work in the folder, after up to five seconds."""
    deadline = time.monotonic() + 5
    while True:
        found = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.05)


def stop(run: subprocess.Popen[bytes], way: str, folder: Path, chance: random.Random) -> float:
    """Stops the run. Returns a time: every trial that had finished by then must be in the store."""
    moment = time.time()
    if "worker" in way:
        workers = {pid for _, _, pid in finished(folder)}
        for worker in [each for each in psutil.Process(run.pid).children() if each.pid in workers][:1]:
            worker.kill()
        time.sleep(chance.uniform(0, 1))
    os.killpg(run.pid, signal.SIGINT if way == "Ctrl-C" else signal.SIGKILL)
    run.wait()
    return moment - 1


def measure(folder: Path, kills: int, chance: random.Random) -> int:
    (folder / "roadtest.yaml").write_text(SUITE, encoding="utf-8")
    (folder / "agent.py").write_text(AGENT, encoding="utf-8")
    (folder / "finished.log").touch()
    trials, ways, lost, left, progressed, kept = kills * 200, Counter[str](), 0, 0, 0, 0
    run = start(folder, "--repeats", str(trials), "--concurrency", "8")
    while not finished(folder):
        time.sleep(0.05)
    for _ in range(kills):
        time.sleep(chance.uniform(0, 4))
        if run.poll() is not None:
            sys.exit(f"the run ended by itself, with status {run.returncode}")
        ways[way := chance.choice(WAYS)] += 1
        stored_by = stop(run, way, folder, chance)
        left += len(left_running(folder))
        last_finish, have = {repeat: at for repeat, at, _ in finished(folder)}, set(stored(folder))
        missing = [repeat for repeat, at in last_finish.items() if at < stored_by and repeat not in have]
        lost, progressed, kept = lost + len(missing), progressed + (len(have) > kept), len(have)
        lines = [f"{repeat} {at} {pid}\n" for repeat, at, pid in finished(folder) if repeat in have]
        (folder / "finished.log").write_text("".join(lines), encoding="utf-8")  # the rest will run again
        run = start(folder, "--resume", "latest")
    whole = run.wait() == 0 and sorted(stored(folder)) == list(range(trials))
    twice = sum(count > 1 for count in Counter(repeat for repeat, _, _ in finished(folder)).values())
    print(f"{kills} stops: {', '.join(f'{count} by {way}' for way, count in ways.items())}")
    print(f"{progressed} came while trials were running, and the others during start-up")
    print(f"trials lost that had finished over a second earlier: {lost}")
    print(f"processes left running: {left}")
    print(f"trials that the agent finished twice, because their worker died before it could report: {twice}")
    print(f"all {trials} trials stored once each, and passed: {'yes' if whole else 'no'}")
    return 0 if whole and not lost and not left else 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder).resolve(), options.kills, random.Random(options.seed))


if __name__ == "__main__":
    sys.exit(main())
