import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.internals import CannedResult, DatabaseSpec, McpSpec, ToolSpec, WorldSpec, load_suite
from tests.worlds.scenes import job, play, seen

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "reference" / "world.md").read_text(encoding="utf-8")


def test_the_database_guide_runs_as_it_is_written(project):
    guide = (DOCS / "how-to" / "databases.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)```", guide, re.DOTALL | re.MULTILINE):
        project.write(name, content)
    project.run(repeats=3, concurrency=1)
    assert [trial.verdict for trial in project.trials()] == ["pass"] * 3


def test_the_staging_guide_runs_against_a_service(project, monkeypatch):
    tenants = {}

    class Staging(BaseHTTPRequestHandler):
        def answer(self):
            _, _, tenant, *rest = self.path.split("/")
            if self.command == "PUT":
                tenants[tenant] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            elif self.command == "POST":
                tenants[tenant]["orders"][rest[1]]["status"] = "refunded"
            state = tenants.pop(tenant) if self.command == "DELETE" else tenants[tenant]
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(state["orders"]).encode())

        do_GET = do_PUT = do_POST = do_DELETE = answer

    guide = (DOCS / "how-to" / "staging.md").read_text(encoding="utf-8")
    project.write("guided.py", re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    criteria = [{"state": {"orders.B2.status": "refunded"}}, {"changes_only": ["orders.B2"]}]
    keys = {"criteria": criteria, "setup": {"state": {"orders": {"B2": {"status": "paid"}}}}}
    tasks = [job(id, [("refund", {"order_id": id})], **keys) for id in ("A1", "B2")]
    project.suite(tasks, world={"python": "guided:world", "exclusive": False})
    with ThreadingHTTPServer(("127.0.0.1", 0), Staging) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("STAGING_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        project.run(concurrency=1)
        server.shutdown()
    assert (project.verdicts(), tenants) == ({"A1": "fail_result", "B2": "pass"}, {})


def test_the_canned_tools_answer_as_described(project):
    example = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)[0]
    project.write("roadtest.yaml", example + "tasks: [{id: t, task: hi, expected_tools: refund}]")
    calls = [("get_order", {"order_id": id}) for id in ("A1", "A1", "Z")]
    assert seen(play(load_suite(project.folder), *calls)) == ["TIMEOUT", {"status": "paid"}, "NOT_FOUND"]


@pytest.mark.parametrize("model", [WorldSpec, DatabaseSpec, McpSpec, ToolSpec, CannedResult])
def test_every_key_is_documented(model):
    assert [key for key in model.model_fields if f"`{key}`" not in REFERENCE] == []
