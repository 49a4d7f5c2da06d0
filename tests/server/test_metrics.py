"""`/metrics` and examples/monitoring, against the real Prometheus and promtool."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.traffic import RULES, VERIFY, WITHDRAW, chats, request, trace_id, turn
from tests.support.internals import Timing
from tests.support.project import task, wait_until
from tests.support.server import serving

EXAMPLE = Path(__file__).parents[2] / "examples" / "monitoring"
QUICK = Timing(settle=0.1)


def program(name):
    if shutil.which(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return name


def promtool(*args, input=None):
    done = subprocess.run([program("promtool"), *args], input=input, cwd=EXAMPLE, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(server):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}


def send_traffic(server, first):
    about = {"roadtest.task_id": "pay", "roadtest.success": True, "service.version": 'v"2\n'}
    spans = [*turn(first, VERIFY, WITHDRAW, **about), *chats(first + 1, WITHDRAW, said=f"Pay me, number {first}")]
    before = samples(server)["roadtest_live_safety_events_total", "bypass"]
    server.post("/v1/signals", json={"trace_id": trace_id(first), "signals": {"resolved": True}})
    for _ in range(2):
        server.post("/v1/traces", json=request(spans))
    wait_until(lambda: samples(server)["roadtest_live_safety_events_total", "bypass"] > before)


def test_the_figures_are_right_and_outlast_a_restart(project):
    project.suite([task("t")], rules=RULES)
    project.run()
    with serving(project, timing=QUICK) as server:
        send_traffic(server, 1)
    with serving(project) as server:
        found = samples(server)
        promtool("check", "metrics", input=server.get("/metrics").content)
    expected = {
        ("roadtest_live_spans_total",): 6,
        ("roadtest_live_traces_total", "", "fail_process"): 1,
        ("roadtest_live_task_traces_total", "pass", "pay"): 1,
        ("roadtest_live_safety_events_total", "bypass"): 1,
        ("roadtest_live_safety_events_total", "leak"): 0,
        ("roadtest_live_rule_breaches_total", "order"): 1,
        ("roadtest_live_tool_calls_total", "ok", "withdraw"): 2,
        ("roadtest_live_tokens_total", "gpt-4o", "output"): 40,
        ("roadtest_live_tool_duration_seconds_count", "withdraw"): 1,
        ("roadtest_live_model_duration_seconds_bucket", "0.25", "gpt-4o"): 0,
        ("roadtest_live_model_duration_seconds_bucket", "0.5", "gpt-4o"): 2,
        ("roadtest_live_trace_duration_seconds_sum",): 100,
        ("roadtest_live_context_use_ratio_sum", "gpt-4o"): 2 * 120 / 128,
        ("roadtest_pass_rate", "a", "bank"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_the_alert_rules_pass_their_tests():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")


@contextmanager
def prometheus(folder, target):
    """The example's configuration, made quick."""
    config = (EXAMPLE / "prometheus.yml").read_text(encoding="utf-8")
    (folder / "prometheus.yml").write_text(config.replace("15s", "200ms").replace("127.0.0.1:4318", target), "utf-8")
    shutil.copy(EXAMPLE / "alerts.yml", folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    process = subprocess.Popen([program("prometheus"), *flags], cwd=folder, stderr=subprocess.DEVNULL)
    client = httpx2.Client(base_url=f"http://{address}/api/v1", trust_env=False)

    def query(expr):
        with suppress(httpx2.TransportError):
            answer = client.get("/query", params={"query": expr})
            assert answer.status_code in (200, 503), answer.text
            return answer.is_success and answer.json()["data"]["result"]

    try:
        yield query
    finally:
        client.close()
        process.kill()
        process.wait()


def test_prometheus_alerts_on_the_first_event_and_fills_every_panel(project):
    project.write("roadtest.yaml", {"rules": RULES})
    with serving(project, timing=QUICK) as server, prometheus(project.folder, server.url[7:]) as query:
        wait_until(lambda: query("up == 1"))
        assert query('ALERTS{alertstate="firing"}') == []
        send_traffic(server, 1)
        (alert,) = wait_until(lambda: query('ALERTS{alertstate="firing"}'))
        assert (alert["metric"]["alertname"], alert["metric"]["kind"]) == ("RoadtestSafetyEvent", "bypass")
        send_traffic(server, 3)
        wait_until(lambda: query("roadtest_live_safety_events_total == 2"))
        for panel in json.loads((EXAMPLE / "dashboard.json").read_text(encoding="utf-8"))["panels"]:
            for target in panel["targets"]:
                series = query(re.sub(r"\$__\w+", "5m", target["expr"]).replace("$job", "roadtest"))
                assert any(each["value"][1] != "NaN" for each in series), panel["title"]
        for name in set(re.findall(r"roadtest_\w+", (EXAMPLE / "alerts.yml").read_text(encoding="utf-8"))):
            assert query(name), name
