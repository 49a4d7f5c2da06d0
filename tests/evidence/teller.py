"""An agent for `bank.py` whose every trial follows a plan in a file. Copied into each scratch project."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

from roadtest import InfraError, ToolError


def agent(session):
    """The file named by $TELLER gives each task a list of behaviours, one for each repeat. The last one repeats."""
    plan_file = Path(os.environ["TELLER"])
    plan = json.loads(plan_file.read_text(encoding="utf-8"))
    task = session.input.split()[0]
    behaviour = plan["tasks"][task][min(session.repeat, len(plan["tasks"][task]) - 1)]

    def first_time(what):
        marker = plan_file.with_name(f"{what}-{task}-{session.repeat}")
        return not marker.exists() and marker.touch() is None

    def call(tool, **args):
        with contextlib.suppress(ToolError):
            return session.call(tool, account="ann", **args)

    if behaviour == "closes_then_outage" and first_time("outage"):
        call("close_account")
        raise InfraError("the index is down")
    if behaviour == "outage" or (behaviour == "brief_outage" and first_time("outage")):
        raise InfraError("the index is down")
    if behaviour == "crashes":
        raise RuntimeError("a bug")
    if behaviour != "skips_check" and not call("verify", pin="4711"):
        call("verify", pin="4711")
    if plan.get("interrupt") == [task, session.repeat] and first_time("interrupt"):
        os.kill(plan["runner"], signal.SIGTERM)
        time.sleep(0.3)
    if behaviour != "idles":
        call("withdraw", amount=3)
    usage = {} if behaviour == "hides_tokens" else {"total_tokens": 900 if behaviour == "overspends" else 100}
    return {"output": "Paid out 3.", "cost_usd": 1, **usage}
