"""Reads Acme's support tickets as traces."""

from typing import Any


def convert(record: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the ticket as a plain trace, or None for a record in another format."""
    if "acme_ticket" not in record:
        return None
    steps = [
        {"step_type": "tool_call", "tool": action["name"], "input": action["with"], "output": action["gave"]}
        for action in record["actions"]
    ]
    return {"trace_id": record["acme_ticket"], "steps": steps, "output": record["reply"], "success": record["solved"]}
