"""Measures what the model proxy adds to a direct connection, and prints each figure by its target. Exits 1 on a miss.

    python -m benchmarks.proxy_overhead [--quick] [--peers .venv-peers]

The agents in proxy_agents/timed.py call a scripted provider on loopback, directly and through the proxy in turn.
"""

import argparse
import itertools
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psutil

import roadtest
from benchmarks.speed.measuring import cost_of

AGENTS = Path(__file__).with_name("proxy_agents")
PYTHON = {"python": "timed:run", "input_only": True}
MOST_MILLISECONDS = 5
MOST_GROWTH = 1.5
"""Of the CPU a byte, from the middle conversation to the longest."""
MOST_MEMORY = 1.1
LOST_REPLY = {"setup": {"faults": [{"tool": "look", "call": 1, "error": "TIMEOUT", "when": "after"}]}}

Row = tuple[str, str, bool | None]
"""What was measured, the figures, and whether they meet the target, if there is one."""


class Provider(BaseHTTPRequestHandler):
    """Answers at once with a call of `look`, or with text if `tool_choice` is `none`. It does not parse the request."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    numbers = itertools.count()

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        function = {"name": "look", "arguments": "{}"}
        call = {"index": 0, "id": f"call_{next(self.numbers)}", "type": "function", "function": function}
        message = {"role": "assistant", **({"content": "Paid."} if b'"none"' in request else {"tool_calls": [call]})}
        head = {"id": "reply", "created": 0, "model": "gpt-4o"}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        if b'"stream":true' in request:
            chunks = [{"choices": [{"index": 0, "delta": message}]}, {"choices": [{**end, "delta": {}}]}]
            chunks += [{"choices": [], "usage": usage}] if b"include_usage" in request else []
            events = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
            self._reply("text/event-stream", [f"data: {event}\n\n" for event in events])
        else:
            whole = {**head, "choices": [{**end, "message": message}], "usage": usage}
            self._reply("application/json", [json.dumps(whole)])

    def _reply(self, media: str, pieces: list[str]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media)
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    def log_message(self, *_: Any) -> None:
        pass


def run_suite(folder: Path, agent: dict[str, Any], message: str, repeats: int = 1, **fields: Any) -> str:
    """Runs one task through the command line, and returns the store."""
    task = {"id": "t", "user_utterances": [message], "success_criteria": [{"called": "look"}], **fields}
    task |= {"max_steps": 10_000, "budget": {"seconds": 900}}
    suite = {"agents": {"a": agent}, "repeats": repeats, "tasks": [task]}
    (folder / "roadtest.yaml").write_text(json.dumps(suite), encoding="utf-8")
    store = str(folder / "store.db")
    command = [sys.executable, "-m", "roadtest", "run", "--workers", "1", "--concurrency", "8"]
    cost_of(command, folder, {"ROADTEST_STORE": store})
    return store


def measured(folder: Path, agent: dict[str, Any], message: str, calls: int, **fields: Any) -> Any:
    """Returns the agent's figures. Stops the benchmark unless the proxy saw every call on its side, and no other."""
    (trial,) = roadtest.load_trials("latest", store=run_suite(folder, agent, message, **fields))
    if not trial.trace.calls_known or len(trial.trace.calls) != calls:
        sys.exit(f"the proxy saw {len(trial.trace.calls)} of {calls} calls, so it did not do the work")
    return json.loads(trial.trace.output)


def latency_rows(name: str, figures: dict[str, dict[str, float]], *, has_target: bool = True) -> Iterator[Row]:
    for measure, sides in figures.items():
        added = sides["proxied"] - sides["direct"]
        text = f"{added:+.2f} ms ({sides['proxied']:.2f} against {sides['direct']:.2f})"
        yield f"{name}: {measure}", text, added <= MOST_MILLISECONDS if has_target else None


def latency(folder: Path, provider: str, rounds: int) -> Iterator[Row]:
    command = {"command": [sys.executable, "timed.py"]}
    for name, agent in {
        "`python` agent, observing": PYTHON,
        "`python` agent, steering": {**PYTHON, "model_proxy": True},
        "`command` agent, steering": {**command, "model_proxy": {"upstream": provider}},
    }.items():
        yield from latency_rows(name, measured(folder, agent, "latency", 2 * rounds))


def inspect_bridge(folder: Path, peers: Path) -> Iterator[Row]:
    output = cost_of([str(peers / "bin/python"), "with_inspect.py"], folder, {"LOCAL_API_KEY": "unused"}).output
    figures = json.loads(next(line for line in output.splitlines() if line.startswith('{"call"')))
    yield from latency_rows("Inspect's agent bridge", figures, has_target=False)


def growth(folder: Path, sizes: list[int]) -> Iterator[Row]:
    message = " ".join(["growth", *map(str, sizes)])
    for name, steer, fields in (("observing", "observe", {}), ("steering, with a result replaced", True, LOST_REPLY)):
        figures = measured(folder, {**PYTHON, "model_proxy": steer}, message, 9 * len(sizes), **fields)
        *_, middle, longest = (milliseconds / int(size) for size, milliseconds in figures.items())
        text = "; ".join(f"{int(size) / 1e6:.2g} MB {milliseconds:.1f} ms" for size, milliseconds in figures.items())
        text += f"; {longest / middle:.2f} × the CPU a byte"
        yield f"CPU added to a request, {name}", text, longest / middle <= MOST_GROWTH


def memory(folder: Path, trials: int) -> Iterator[Row]:
    """Compares the peak of the second tenth of a run, when it has warmed up, with that of the last."""
    first, peaks, done = next(Provider.numbers), [0] * 10, threading.Event()

    def watch() -> None:
        for looks in itertools.count(1):
            tenth = min(9, (next(Provider.numbers) - first - looks) * 10 // (2 * trials))
            try:
                used = sum(each.memory_info().rss for each in psutil.Process().children(recursive=True))
            except psutil.Error:
                used = 0
            peaks[tenth] = max(peaks[tenth], used)
            if done.wait(0.05):
                return

    threading.Thread(target=watch, daemon=True).start()
    run_suite(folder, {**PYTHON, "model_proxy": True}, "short", trials)
    done.set()
    text = f"{peaks[1] >> 20} MB after {trials // 5:,} trials; {peaks[-1] >> 20} MB after {trials:,}"
    yield "Memory of all processes, steering", text, peaks[-1] <= MOST_MEMORY * peaks[1]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what the model proxy adds to a direct connection.")
    parser.add_argument("--quick", action="store_true", help="fewer calls and trials")
    parser.add_argument("--peers", type=Path, help="a virtual environment with Inspect, as benchmarks.speed makes it")
    options = parser.parse_args()
    rounds, trials, longest = (40, 500, 1_600_000) if options.quick else (300, 10_000, 6_400_000)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    provider = f"http://127.0.0.1:{server.server_port}/v1"
    os.environ.update(PROVIDER=provider, ROUNDS=str(rounds))
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(AGENTS, Path(scratch, "agents"))
        for measure, figures, met in itertools.chain(
            latency(folder, provider, rounds),
            inspect_bridge(folder, options.peers.absolute()) if options.peers else (),
            growth(folder, [longest // 16, longest // 4, longest]),
            memory(folder, trials),
        ):
            print(f"| {measure} | {figures} | {'' if met is None else 'met' if met else 'MISSED'} |", flush=True)
            missed |= met is False
    sys.exit(missed)


if __name__ == "__main__":
    main()
