"""An agent that makes a recorded conversation's calls on the live tools, and gives its answers."""

import contextlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from roadtest import Session, ToolError


class CutOff(Exception):
    pass


@cache
def _conversations() -> dict[str, list[Any]]:
    return json.loads(Path(__file__).with_name("conversations.json").read_bytes())


def replay(session: Session) -> dict[str, Any]:
    """Replays a whole conversation as one turn, and returns its earlier answers as `steps` between the calls."""
    recordings = _conversations()[session.input]
    conversation = recordings[session.repeat % len(recordings)]
    for move in conversation["moves"]:
        if move["step_type"] == "tool_call":
            with contextlib.suppress(ToolError):
                session.call(move["tool"], **move["input"])
    if conversation["cut_off"]:
        raise CutOff("the recording reaches its limit of 30 messages with the conversation unfinished")
    answers = [move["content"] for move in conversation["moves"] if move["step_type"] == "agent_output"]
    return {"output": answers[-1] if answers else "", "steps": conversation["moves"]}
