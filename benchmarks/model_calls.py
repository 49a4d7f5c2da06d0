"""Counts the model calls that a release decision costs, at a scripted provider on loopback.

    python -m benchmarks.model_calls [--suites N] [--inspect PYTHON] [--promptfoo FOLDER] [--only NAME]

roadtest runs an unedited agent through its own command. A peer runs the same agent, with its cache on, if its
installation is given. Exits 1 if any target is missed.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tests.support.model_server import ModelServer, Request, Say

TASKS, TAGS, REPEATS = 30, 6, 5
TOOLS = ("get_order", "verify_identity", "check_policy", "refund")
FULL_CALLS = TASKS * REPEATS * (len(TOOLS) + 1)
MAX_SWEEP_SHARE = 0.6
MESSAGES = [f"Refund order A{index}" for index in range(TASKS)]
CLERKS = Path(__file__).with_name("clerks")
QUIET = {f"PROMPTFOO_DISABLE_{what}": "1" for what in ("TELEMETRY", "SHARING", "UPDATE", "REMOTE_GENERATION")}


@dataclass(frozen=True)
class Change:
    name: str
    reached_tags: int
    """How many of the tags get a reworded prompt."""
    target: float
    """The most that roadtest may spend, as a share of five full repeats."""


CHANGES = [
    Change("a change that no request shows", 0, 0),
    Change("a prompt that a sixth of the tasks reach", 1, 0.1),
    Change("a prompt that every task reaches", TAGS, 0.5),
]


class Model:
    """Calls each tool in turn, and then answers rightly with the task's pass chance. It retries a failure once."""

    def __init__(self, seed: int, *, flaky: bool) -> None:
        rng = random.Random(seed)
        self._chances = {message: rng.betavariate(2, 0.6) if flaky else 1 for message in MESSAGES}
        self._draws = {message: random.Random(f"{seed} {message}") for message in MESSAGES}

    def __call__(self, request: Request) -> Say | str:
        message, results = request.said[0], request.results
        failures = sum(result != "ok" for result in results)
        done = len(results) - failures
        if failures > 1:
            return "Sorry."
        if done < len(TOOLS):
            return Say(calls=[(TOOLS[done], {"order_id": message.split()[-1]})])
        return "Done." if self._draws[message].random() < self._chances[message] else "Sorry."


class Project:
    """A folder with the agent in it, and the provider that it talks to."""

    def __init__(self, folder: Path, server: ModelServer) -> None:
        self.folder, self._server = folder, server
        shutil.copytree(CLERKS, folder, dirs_exist_ok=True)
        self.apply(None)

    def apply(self, change: Change | None) -> None:
        """Edits the agent. Every change also signs the answer, which the model never sees."""
        reached = change.reached_tags if change else 0
        schema = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
        setup = {
            "prompts": {
                message: f"Be brief, in version {reached}." if index % TAGS < reached else "Be careful."
                for index, message in enumerate(MESSAGES)
            },
            "tools": [{"type": "function", "function": {"name": name, "parameters": schema}} for name in TOOLS],
            "signature": " Regards." if change else "",
            "repeats": REPEATS,
        }
        (self.folder / "setup.json").write_text(json.dumps(setup))

    def write_suite(self, count: int) -> None:
        tasks = [
            {"id": f"t{index}", "task": message, "tags": [f"s{index % TAGS}"], "expected_output": {"contains": "Done"}}
            for index, message in enumerate(MESSAGES[:count])
        ]
        agent = {"python": "with_openai:agent", "input_only": True, "model_proxy": True}
        (self.folder / "roadtest.yaml").write_text(json.dumps({"agents": {"clerk": agent}, "tasks": tasks}))

    def run(self, command: Sequence[object], statuses: Sequence[int] = (0,)) -> tuple[list[Request], str]:
        """Runs a command, and returns the requests that the provider got, and its output."""
        own = {"OPENAI_BASE_URL": self._server.url, "OPENAI_API_KEY": "scripted-key"}
        places = ("ROADTEST_STORE", "INSPECT_CACHE_DIR", "PROMPTFOO_CONFIG_DIR", "XDG_DATA_HOME")
        env = os.environ | QUIET | own | {name: str(self.folder / name.lower()) for name in places}
        self._server.requests.clear()
        done = subprocess.run(list(map(str, command)), cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode not in statuses:
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
        return list(self._server.requests), done.stdout

    def roadtest(self, *arguments: object) -> tuple[list[Request], dict]:
        requests, output = self.run([sys.executable, "-m", "roadtest", *arguments, "--json"], (0, 1, 3))
        return requests, json.loads(output)


@contextmanager
def new_project(seed: int = 0, *, flaky: bool = True) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder, ModelServer(Model(seed, flaky=flaky)) as server:
        yield Project(Path(folder), server)


def count_roadtest(suites: int) -> bool:
    """Prints each change's live calls under `--replay` and `--repeats auto`. Returns whether the targets are met."""
    calls: dict[Change, list[int]] = {change: [] for change in CHANGES}
    decisions = {change: Counter[str]() for change in CHANGES}
    for seed in range(suites):
        with new_project(seed) as project:
            project.write_suite(TASKS)
            assert len(project.roadtest("run", "--repeats", REPEATS, "--name", "base")[0]) == FULL_CALLS
            for change in CHANGES:
                project.apply(change)
                requests, report = project.roadtest("run", "--repeats=auto", "--baseline=base", "--replay=base")
                assert report["model_calls"]["live"] == len(requests)
                calls[change].append(len(requests))
                decisions[change][report["gate"]["status"]] += 1
                print(f"suite {seed}, {change.name}: {len(requests)}, {report['gate']['status']}", file=sys.stderr)
    for change, each in calls.items():
        print_row("roadtest", change.name, fmean(each), FULL_CALLS, f"{each}; {dict(decisions[change])}")
    return all(fmean(each) / FULL_CALLS <= change.target for change, each in calls.items())


def count_sweep() -> bool:
    """Prints a sweep's live calls. Without replay, it would also send the calls up to each fault."""
    with new_project(flaky=False) as project:
        project.write_suite(3)
        requests, result = project.roadtest("sweep")
    # Each trial ends with one request that has no later one. Its length is the number of calls that the trial made.
    histories = [tuple(request.answers) for request in requests]
    continued = {history[:-1] for history in histories if history}
    whole = [len(history) + 1 for history in histories if history not in continued]
    assert len(whole) == result["ran"] + 3, "each trial must be counted once"
    print_row("roadtest", "a sweep, against no replay", len(requests), sum(whole), f"{result['ran']} faults")
    return len(requests) / sum(whole) <= MAX_SWEEP_SHARE


def count_peer(name: str, command: Sequence[object]) -> None:
    """Prints each change's live calls at five repeats, after one run has filled the peer's cache."""
    with new_project() as project:
        print_row(name, "the first run", len(project.run(command)[0]), FULL_CALLS)
        for change in CHANGES:
            project.apply(change)
            print_row(name, change.name, len(project.run(command)[0]), FULL_CALLS)


def print_row(tool: str, scenario: str, calls: float, of: int, note: str = "") -> None:
    print(f"| {tool} | {scenario} | {calls:.0f} of {of} | {calls / of:.3f} | {note} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suites", type=int, default=10, help="suites, each with its own pass chances")
    parser.add_argument("--inspect", type=Path, metavar="PYTHON", help="a Python that has inspect-ai and openai")
    parser.add_argument("--promptfoo", type=Path, metavar="FOLDER", help="where `npm install promptfoo` was run")
    parser.add_argument("--only", choices=["changes", "sweep", "peers"])
    options = parser.parse_args()
    met = True
    if options.only in (None, "changes"):
        met &= count_roadtest(options.suites)
    if options.only in (None, "sweep"):
        met &= count_sweep()
    if options.only in (None, "peers") and options.inspect:
        count_peer("Inspect", [options.inspect.absolute(), "with_inspect.py"])
    if options.only in (None, "peers") and options.promptfoo:
        count_peer("promptfoo", ["node", "with_promptfoo.mjs", options.promptfoo.absolute()])
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
