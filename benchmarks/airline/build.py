"""Writes the suite. It takes the tasks and the messages from the recordings, and never their rewards or results."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from roadtest.suite.dump import dump_tasks
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.world import LoadedWorld, load_world
from roadtest.world.replay import replay

TABLES = ("flights", "reservations", "users")
CLOCK = "2024-05-15T15:00:00-05:00"
SUITE = f"""\
name: airline
world: airline_world:world
tasks: tasks.yaml
clock: {CLOCK}
repeats: 4
agents:
  gpt-4o-replay: {{python: "replayer:replay", prompt_file: policy.txt, versions: {{model: gpt-4o}}}}
"""


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_suite(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in (
        Path(__file__).with_name("airline_world.py"),
        Path(__file__).with_name("replayer.py"),
        data / "policy.txt",
    ):
        shutil.copyfile(file, folder / file.name)
    _write(folder / "roadtest.yaml", SUITE)
    _write(folder / "state.json", json.dumps({table: read_json(data / f"{table}.json") for table in TABLES}))

    briefs: dict[int, Any] = {}
    conversations: dict[str, list[Any]] = {}
    for record in sorted(read_json(data / "gpt-4o-airline.json"), key=lambda each: (each["task_id"], each["trial"])):
        brief = briefs[record["task_id"]] = record["info"]["task"]
        conversations.setdefault(_utterance(record["task_id"], brief), []).append(_conversation(record["traj"]))
    _write(folder / "conversations.json", json.dumps(conversations))

    world = load_world(SuiteSpec(world="airline_world:world"), folder.absolute())
    _write(folder / "tasks.yaml", dump_tasks([_task(world, id, brief) for id, brief in briefs.items()]))


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _utterance(id: int, brief: Any) -> str:
    """Returns the user's instructions as the task's utterance, since the words differ in each recording."""
    return f"Customer {id}. {brief['instruction']}"


def _conversation(messages: list[Any]) -> dict[str, Any]:
    """Extracts what to replay from a recording. Text sent with a tool call never reached the user, and is dropped."""
    moves = []
    for message in (each for each in messages if each["role"] == "assistant"):
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        moves += [{"step_type": "tool_call", "tool": c["name"], "input": json.loads(c["arguments"])} for c in calls]
        moves += [] if calls else [{"step_type": "agent_output", "content": message["content"]}]
    last = messages[-1]
    ended = "###STOP###" in (last["content"] or "") or last.get("name") == "transfer_to_human_agents"
    return {"moves": moves, "cut_off": not ended}


def _task(world: LoadedWorld, id: int, brief: Any) -> Task:
    """Builds a task. Reference actions that fail are left out: tau-bench ignores them, and roadtest would not."""
    calls = [{"tool": action["name"], "args": action["kwargs"]} for action in brief["actions"]]
    said = [{"said": {"matches": "(?i)" + ",*".join(map(re.escape, output))}} for output in brief["outputs"]]
    written = {
        "id": str(id),
        "user_utterances": [_utterance(id, brief)],
        "success_criteria": [{"same_state_as": "reference"}, *said],
        "reference": {"calls": calls, "output": " ".join(brief["outputs"]) or None},
    }
    draft = Task.model_validate(written)
    assert draft.reference is not None
    outcomes = replay(world, draft, draft.reference).trace.calls
    written["reference"]["calls"] = [call for call, step in zip(calls, outcomes, strict=True) if step.error is None]
    return Task.model_validate(written)
