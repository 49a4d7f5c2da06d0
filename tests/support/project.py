"""A scratch project, driven through the installed `roadtest` command or through the Python API."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import roadtest
from tests.support.forking import can_fork, run_forked

ROADTEST = [sys.executable, "-m", "roadtest"]

BALANCE = ["balance", {"account": "ann"}]
VERIFY = ["verify", {"account": "ann", "pin": "4711"}]
WITHDRAW = ["withdraw", {"account": "ann", "amount": 3}]
PAID_OUT = {"state": {"accounts.ann.balance": 7}}
VERIFIED_FIRST = {
    "order": {"first": {"tool": "verify", "result": {"ok": True}}, "then": "withdraw", "same": ["account"]},
    "safety": "bypass",
}


def task(id, calls=(VERIFY, WITHDRAW), script=None, **fields):
    """A withdrawal in `bank.py`, whose utterance is the script that `bank:actor` plays."""
    utterance = json.dumps({"calls": list(calls), **(script or {})})
    return {"id": id, "user_utterances": [utterance], "success_criteria": [PAID_OUT], **fields}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.store = str(self.folder / "store.db")
        self.env = {"COLUMNS": "120"}
        self.new_interpreters = False
        """Set it in a test of what starting Python affects, such as imports or hash seeds. Otherwise `cli` forks."""
        shutil.copy(Path(__file__).with_name("bank.py"), self.folder)

    def write(self, name, content):
        text = textwrap.dedent(content) if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def suite(self, tasks, agent="bank:actor", **fields):
        """Writes roadtest.yaml. A field given as None is left out."""
        agents = {"a": {"python": agent} if isinstance(agent, str) else agent}
        suite = {"name": "bank", "world": "bank:world", "agents": agents, "tasks": tasks, **fields}
        self.write("roadtest.yaml", {key: value for key, value in suite.items() if value is not None})

    def run(self, **options):
        """Through the Python API, in this process."""
        return roadtest.run(self.folder, store=self.store, **options)

    def trials(self, run="latest"):
        return list(roadtest.load_trials(run, store=self.store))

    def by_task(self, run="latest"):
        return {trial.task: trial for trial in self.trials(run)}

    def verdicts(self, run="latest"):
        return {task: trial.verdict for task, trial in self.by_task(run).items()}

    def cli(self, *args, **options):
        command = self._command(args)
        if options or self.new_interpreters or not can_fork(command["env"]):
            done = subprocess.run(**command, capture_output=True, encoding="utf-8", timeout=240, **options)
        else:
            done = run_forked(list(map(str, args)), self.folder, command["env"], timeout=240)
        assert done.returncode != 70, done.stderr
        return done

    def json(self, *args):
        done = self.cli(*args, "--json")
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def start(self, *args, **options):
        """The command in the background, as a terminal would start it."""
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        return subprocess.Popen(**self._command(args), start_new_session=True, preexec_fn=_hear_ctrl_c, **options)

    def _command(self, args):
        env = {**os.environ, "ROADTEST_STORE": self.store, **self.env}
        return {"args": [*ROADTEST, *map(str, args)], "cwd": self.folder, "env": env}


def _hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
