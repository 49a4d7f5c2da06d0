"""Agreement with the Berkeley Function Calling Leaderboard's checker, on its `simple_python` questions.

    python -m benchmarks.bfcl DATA_DIR [--out DIR]

Each question becomes a single-step task. One model's recorded calls are replayed in a real run, and each verdict is
compared with BFCL's. Exits 1 if fewer than 99% agree.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import roadtest
from roadtest.core.matchers.notation import like_form
from roadtest.core.trial import Trial

LEAST_PERCENT = 99

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_OMITTED = ""
"""Among an argument's allowed values, this says that it may be left out."""

REPLAY_AGENT = '''\
"""Makes the calls that were recorded for a question."""

import asyncio
import json
from pathlib import Path

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text(encoding="utf-8"))


async def replay(session):
    (tool,) = session.tools
    move = RECORDED[session.input][tool.__name__]
    if isinstance(move, str):
        return move
    await asyncio.gather(*(session.acall(name, **args) for name, args in move))
'''


def schema_of(declared: dict[str, Any]) -> dict[str, Any]:
    """Converts BFCL's declaration, which names Python's types, to a JSON Schema."""
    schema = {key: value for key, value in declared.items() if key not in ("type", "optional")}
    if declared["type"] != "any":
        schema["type"] = _TYPES.get(declared["type"], declared["type"])
    if "properties" in declared:
        schema["properties"] = {name: schema_of(each) for name, each in declared["properties"].items()}
    if "items" in declared:
        schema["items"] = schema_of(declared["items"])
    return schema


def value_matcher(value: Any) -> Any:
    if isinstance(value, dict):
        return {"fields": {name: choice_matcher(allowed) for name, allowed in value.items()}}
    if isinstance(value, list):
        return [value_matcher(item) for item in value]
    return {"like": value} if isinstance(value, str) and like_form(value) else value


def choice_matcher(allowed: list[Any]) -> Any:
    choices = [value_matcher(value) for value in allowed if value != _OMITTED]
    if not choices:
        return {"absent": True}
    matcher = choices[0] if len(choices) == 1 else {"one_of": choices}
    return {"optional": matcher} if _OMITTED in allowed else matcher


def tool_name(name: str) -> str:
    """Returns a function's name as the model saw it: without dots, which providers refuse."""
    return name.replace(".", "_")


def task_of(question: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    (function,) = question["function"]
    ((message,),) = question["question"]
    (expected,) = answer["ground_truth"]
    (allowed,) = expected.values()  # the key is not used, since one answer shortens its function's name
    name = tool_name(function["name"])
    parameters = {**schema_of(function["parameters"]), "additionalProperties": False}
    args = {key: choice_matcher(allowed.get(key, [_OMITTED])) for key in parameters["properties"]}
    return {
        "id": question["id"],
        "user_utterances": [message["content"]],
        "single_step": True,
        "tools": {name: {"description": function["description"], "parameters": parameters, "returns": "done"}},
        "success_criteria": [
            {"calls": {"expect": [{"tool": name, "args": args}], "match": "exactly"}},
            {"called": name},
        ],
    }


def move_of(result: Any) -> Any:
    """The model's answer in words, or its calls as pairs of a name and arguments."""
    if all(isinstance(part, str) for part in result):
        return "".join(result)
    return [[name, json.loads(args)] for call in result for name, args in call.items()]


def read_records(folder: Path, pattern: str) -> dict[str, dict[str, Any]]:
    files = sorted(folder.glob(pattern))
    if len(files) != 1:
        raise roadtest.InputError(f"{folder} must hold one file named {pattern}, but holds {len(files)}")
    records = [json.loads(line) for line in files[0].read_text(encoding="utf-8").split("\n") if line.strip()]
    return {record["id"]: record for record in records if "id" in record}


def write_suite(data: Path, out: Path) -> None:
    answers, calls = read_records(data, "answers.jsonl"), read_records(data, "*-calls.jsonl")
    tasks = [task_of(question, answers[id]) for id, question in read_records(data, "questions.jsonl").items()]
    recorded: dict[str, dict[str, Any]] = {}
    for task in tasks:
        (utterance,), (tool,) = task["user_utterances"], task["tools"]
        if tool in recorded.setdefault(utterance, {}):
            raise roadtest.InputError(f"{task['id']} repeats another question, so its calls cannot be told apart")
        recorded[utterance][tool] = move_of(calls[task["id"]]["result"])
    out.mkdir(parents=True, exist_ok=True)
    files = {
        "roadtest.yaml": 'name: bfcl\ntasks: tasks.json\nagents:\n  recorded: {python: "bfcl_replay:replay"}\n',
        "bfcl_replay.py": REPLAY_AGENT,
        "tasks.json": json.dumps(tasks, ensure_ascii=False, indent=1),
        "recorded.json": json.dumps(recorded, ensure_ascii=False, indent=1),
    }
    for name, text in files.items():
        (out / name).write_text(text, encoding="utf-8")


def replay(data: Path, out: Path | None) -> list[Trial]:
    with tempfile.TemporaryDirectory() as scratch:
        suite, store = out or Path(scratch), Path(scratch, "store.db")
        write_suite(data, suite)
        roadtest.run(suite, concurrency=64, store=store)
        return list(roadtest.load_trials(store=store))


def compare(trials: list[Trial], failures: dict[str, dict[str, Any]]) -> int:
    """Prints each difference, and returns how many verdicts agree. A trial that was not scored agrees with nothing."""
    differing = [trial for trial in trials if not trial.scored or trial.failed != (trial.task in failures)]
    for trial in differing:
        theirs = f"fail ({'; '.join(failures[trial.task]['error'])})" if trial.task in failures else "pass"
        ours = "".join(f" ({finding.message})" for finding in trial.findings)
        print(f"{trial.task}\n  BFCL:     {theirs}\n  roadtest: {trial.verdict}{ours}")
    return len(trials) - len(differing)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Compare roadtest's verdicts with those of BFCL's checker.")
    parser.add_argument("data", type=Path, help="holds questions.jsonl, answers.jsonl, *-calls.jsonl, *-failures.jsonl")
    parser.add_argument("--out", type=Path, help="keep the suite in this folder, to run other agents on it")
    options = parser.parse_args(arguments)
    try:
        total = len(read_records(options.data, "questions.jsonl"))
        failures = read_records(options.data, "*-failures.jsonl")
        trials = replay(options.data, options.out)
    except roadtest.InputError as error:
        print(error, file=sys.stderr)
        return 2
    agreeing = compare(trials, failures)
    passed = sum(trial.verdict == "pass" for trial in trials)
    print(f"BFCL passes {total - len(failures)} and roadtest {passed}. They agree on {agreeing} of {total}.")
    return 0 if agreeing * 100 >= total * LEAST_PERCENT else 1


if __name__ == "__main__":
    sys.exit(main())
