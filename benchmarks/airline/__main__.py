"""Replays the 200 conversations through roadtest, and only then compares with what was recorded."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import roadtest
from benchmarks.airline.build import TABLES, read_json, write_suite
from roadtest.core.diff import apply
from roadtest.core.trial import Trial
from roadtest.core.values import same
from roadtest.world.replay import replay
from roadtest.world.suite_loading import Suite, load_suite

_OWN_WORDS = {"send_certificate", "think", "transfer_to_human_agents"}
"""Tools whose result is a sentence. This world's wording differs from the original's."""


def changed_records(before: Any, after: Any) -> dict[str, Any]:
    return {
        table: {key: record for key, record in after[table].items() if not same(record, before[table].get(key))}
        for table in TABLES
    }


def comparisons(suite: Suite, trial: Trial, recorded: Any, expected: Any) -> Iterator[tuple[str, bool]]:
    task, fixture = next(task for task in suite.tasks if task.id == trial.task), suite.world.fixture
    assert trial.trace.state is not None and task.reference is not None
    held = {kind: all(each.held for each in trial.checks if each.check == kind) for kind in ("same_state_as", "said")}
    end = changed_records(fixture, apply(fixture, trial.trace.state.changes))
    target = changed_records(fixture, replay(suite.world, task, task.reference).after)
    yield "reward", trial.scored and (trial.verdict == "pass") == (recorded["reward"] == 1)
    yield "end state", same(end, expected["final_changed"]) and held["same_state_as"] == expected["state_match"]
    yield "reference state", same(target, expected["expected_changed"])
    yield "cut off or finished", (trial.trace.ending == "answered") == expected["finished"]
    if expected["finished"]:
        yield "required outputs", held["said"] == expected["outputs_ok"]
    results = [message["content"] for message in recorded["traj"] if message["role"] == "tool"]
    for call, result in zip(trial.trace.calls, results, strict=True):
        failed = result.startswith("Error")
        alike = failed or call.tool in _OWN_WORDS or same(call.result, json.loads(result))
        yield "tool results", alike and failed == (call.error is not None)


def measure(data: Path, folder: Path) -> int:
    write_suite(data, folder)
    report = roadtest.run(folder, store=folder / "store.db")
    trials = {(int(each.task or 0), each.repeat): each for each in roadtest.load_trials(store=folder / "store.db")}

    suite, agreed, compared = load_suite(folder), Counter[str](), Counter[str]()
    lines = map(json.loads, (data / "end_states.jsonl").read_text(encoding="utf-8").splitlines())
    end_states = {(line["task_id"], line["trial"]): line for line in lines}
    for recorded in read_json(data / "gpt-4o-airline.json"):
        key = (recorded["task_id"], recorded["trial"])
        for what, agrees in comparisons(suite, trials[key], recorded, end_states[key]):
            compared[what] += 1
            agreed[what] += agrees
            if not agrees:
                print(f"differs: task {key[0]}, trial {key[1]}: {what}")
    for what, total in compared.items():
        print(f"{what:<20} {agreed[what]} of {total} agree")
    print("  ".join(f"pass^{k} {report.metrics[f'pass^{k}'].value:.3f}" for k in (1, 2, 3, 4)))
    return 0 if agreed == compared and compared["reward"] == 200 else 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.airline", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_DIR", help="the airline data, or a folder with tau-airline/")
    parser.add_argument("--out", type=Path, metavar="DIR", help="only write the suite, to this folder")
    options = parser.parse_args()
    data = options.data / "tau-airline" if (options.data / "tau-airline").is_dir() else options.data
    if not (data / "gpt-4o-airline.json").is_file():
        parser.error(f"{data} has no gpt-4o-airline.json")
    if options.out:
        write_suite(data, options.out)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        return measure(data, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
