"""Runs the model proxy against a real model server, in all three wire formats, streamed and not. Exits 1 on a miss.

    llama-server -m MODEL.gguf --port 8124 --chat-template-file benchmarks/proxy_agents/tools.jinja
    python benchmarks/proxy_real_server.py http://127.0.0.1:8124

Observing, the proxy must record the calls and tokens that the agent's own SDK saw. Steering, it must keep a forbidden
call from the agent, and the server must accept the request that the proxy then writes.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import roadtest

STEERING = {"observed": {}, "refused": {"forbidden_tools": ["look"]}}


def trials_against(server: str, folder: Path) -> list[Any]:
    os.environ["SERVER"] = server
    shutil.copy(Path(__file__).with_name("proxy_agents") / "one_call.py", folder)
    tasks = [
        {
            "id": f"{api}_{manner}_{steering}",
            "user_utterances": [f"{api} {manner}"],
            "success_criteria": [{"output": {"contains": "calls"}}],
            "budget": {"seconds": 600},
            "max_steps": 3,
            **STEERING[steering],
        }
        for api, manner, steering in product(("chat", "responses", "messages"), ("whole", "streamed"), STEERING)
    ]
    agent = {"python": "one_call:run", "input_only": True, "model_proxy": True}
    suite = {"agents": {"a": agent}, "repeats": 1, "tasks": tasks}
    (folder / "roadtest.yaml").write_text(json.dumps(suite), encoding="utf-8")
    store = str(folder / "store.db")
    roadtest.run(folder, store=store, concurrency=1)
    return sorted(roadtest.load_trials("latest", store=store), key=lambda trial: trial.task)


def agrees(trial: Any) -> bool:
    trace = trial.trace
    if not (trace.calls_known and trace.calls):
        return False
    if trial.task.endswith("refused"):
        codes = [call.error and call.error.code for call in trace.calls]
        if trace.ending == "over_steps":  # the model insisted, so the server took each request that the proxy wrote
            return set(codes[:-1]) == {"PERMISSION_DENIED"}
        return trace.ending == "answered" and set(codes) == {"PERMISSION_DENIED"} and '"calls": []' in trace.output
    seen = {"calls": [call.args for call in trace.calls], "output_tokens": trace.usage.output_tokens}
    has_results = all(call.result == "paid" for call in trace.calls)
    return trace.ending == "answered" and has_results and seen == json.loads(trace.output)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the model proxy against a real model server.")
    parser.add_argument("server", help="its address, without /v1")
    with tempfile.TemporaryDirectory() as folder:
        trials = trials_against(parser.parse_args().server, Path(folder))
    for trial in trials:
        trace = trial.trace
        calls = [(call.tool, call.args, call.error.code if call.error else call.result) for call in trace.calls]
        tokens = f"{trace.usage.input_tokens} + {trace.usage.output_tokens} tokens"
        print(
            "ok" if agrees(trial) else "MISS", trial.task, calls, tokens, trace.error or trace.output, *trace.warnings
        )
    sys.exit(not all(map(agrees, trials)))


if __name__ == "__main__":
    main()
