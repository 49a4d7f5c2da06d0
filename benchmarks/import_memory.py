"""Peak memory of `roadtest import` on a log, and on one ten times as long.

    python -m benchmarks.import_memory [--traces N] [--format plain|otlp]

`plain` is one JSON array. `otlp` is one request, in which every trace's root comes after all other spans of all traces.
Exits 1 if the long log needs more than 1.25 times the memory, or if a trace is lost.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

MAX_GROWTH = 1.25
TASKS = 50
ENVELOPES = {"plain": ("[", "]"), "otlp": ('{"resourceSpans": [{"scopeSpans": [{"spans": [', "]}]}]}")}


def plain_records(count: int) -> Iterator[dict[str, Any]]:
    for n in range(count):
        order = {"order_id": f"A{n}"}
        steps = [
            {"step_type": "user_input", "content": f"Where is order A{n}?"},
            {"step_type": "tool_call", "tool": "get_order", "input": order, "output": order, "latency_ms": n % 900},
            {"step_type": "agent_output", "content": "It has shipped."},
        ]
        yield {"task_id": f"task{n % TASKS}", "success": n % 7 > 0, "steps": steps, "total_latency_ms": 900 + n % 3000}


def otlp_records(count: int) -> Iterator[dict[str, Any]]:
    for number in (3, 2, 1):
        for n in range(count):
            start = 1_770_000_000 * 10**9 + n * 10**9 + number * 10**7
            yield {
                "traceId": f"{(n + 1) * 0x9E3779B97F4A7C15 % 2**64:032x}",
                "spanId": f"{number:016x}",
                "parentSpanId": "" if number == 1 else f"{1:016x}",
                "startTimeUnixNano": str(start),
                "endTimeUnixNano": str(start + (10**8 if number == 1 else 10**6)),
                "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in _said(number, n).items()],
            }


def _said(number: int, n: int) -> dict[str, str]:
    order = json.dumps({"order_id": f"A{n}"})
    if number == 1:
        return {"gen_ai.operation.name": "invoke_agent", "output.value": "It has shipped."}
    if number == 2:
        call = {"type": "tool_call", "id": f"c{n}", "name": "get_order", "arguments": order}
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps([{"role": "user", "content": f"Where is order A{n}?"}]),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [call]}]),
        }
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_order", "gen_ai.tool.call.result": order}


def write_log(path: Path, format: str, count: int) -> None:
    opening, closing = ENVELOPES[format]
    with path.open("w", encoding="utf-8") as log:
        for at, record in enumerate((plain_records if format == "plain" else otlp_records)(count)):
            log.write(("," if at else opening) + json.dumps(record))
        log.write(closing)


def measure(format: str, count: int) -> int:
    """The peak resident memory of one import into an empty store, sampled every 20 ms."""
    with tempfile.TemporaryDirectory() as name:
        log, report = Path(name, "log.json"), Path(name, "report.json")
        write_log(log, format, count)
        env = {**os.environ, "ROADTEST_STORE": str(Path(name, "store.db"))}
        began, peak = time.monotonic(), 0
        with report.open("wb") as out:
            process = subprocess.Popen([sys.executable, "-m", "roadtest", "import", log, "--json"], env=env, stdout=out)
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                time.sleep(0.02)
        if process.returncode or json.loads(report.read_bytes())["planned"] != count:
            sys.exit(f"{format}: the import failed, or lost traces")
        size, took = log.stat().st_size / 1e6, time.monotonic() - began
        print(
            f"{format:5} {count:9,} traces {size:6.0f} MB of log {peak / 1e6:6.0f} MB at peak {took:6.0f} s", flush=True
        )
        return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--format", choices=ENVELOPES)
    options = parser.parse_args()
    worst = 0.0
    for format in [options.format] if options.format else ENVELOPES:
        short, long = measure(format, options.traces // 10), measure(format, options.traces)
        print(f"{format:5} {long / short:.2f} times the memory for 10 times the traces", flush=True)
        worst = max(worst, long / short)
    return int(worst > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
