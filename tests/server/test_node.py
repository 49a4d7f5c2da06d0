"""Spans from the Node OpenTelemetry SDK, which is set up as docs/how-to/monitor.md says."""

import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.server.traffic import RULES
from tests.support.internals import Timing
from tests.support.project import wait_until
from tests.support.server import serving

NODE = Path(__file__).with_name("node")
TOKEN = "a+b/c= 口令"


@pytest.mark.parametrize(("protocol", "compression"), [("http/protobuf", "none"), ("http/json", "gzip")])
def test_the_node_sdks_spans_become_a_graded_trial(project, protocol, compression):
    if not (shutil.which("node") and (NODE / "node_modules").is_dir()) and not os.environ.get("CI"):
        pytest.skip(f"needs Node.js, and `npm install --no-package-lock` in {NODE}")
    project.write("roadtest.yaml", {"rules": RULES})
    with serving(project, token=TOKEN, timing=Timing(settle=0.2)) as server:
        env = {
            "PATH": os.environ["PATH"],
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{server.url}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": compression,
            "OTEL_EXPORTER_OTLP_TRACES_HEADERS": f"Authorization=Bearer%20{quote(quote(TOKEN))}",
            "OTEL_RESOURCE_ATTRIBUTES": "service.version=v42",
            "OTEL_METRICS_EXPORTER": "none",
            "OTEL_LOGS_EXPORTER": "none",
            "OTEL_NODE_RESOURCE_DETECTORS": "env",
            "OTEL_LOG_LEVEL": "warn",
        }
        done = subprocess.run(["node", NODE / "agent.js"], env=env, capture_output=True, encoding="utf-8", timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        wait_until(lambda: 'roadtest_live_safety_events_total{kind="bypass"} 1.0' in server.get("/metrics").text)
    [trial] = project.trials("live")
    trace = trial.trace
    assert (trial.id, trial.verdict, trace.origin.version) == (done.stdout.strip(), "fail_process", "v42")
    assert (trace.steps[0].content, trace.output) == ("请取 3 元 💶", "Paid out 3.")
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (120, 0)
    balance, withdraw = trace.calls
    assert (balance.tool, balance.error.message) == ("balance", "the ledger is down")
    assert (withdraw.args, withdraw.result) == ({"account": "ann", "amount": 3}, {"balance": 7})
