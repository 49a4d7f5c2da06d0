import ast
import re

import pytest

import roadtest
from tests.support.docs import ROOT, blocks, follow
from tests.support.internals import COMMANDS
from tests.support.model_server import ModelServer, Say

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
READERS_AGENT = """
import os, httpx

def run_agent(message):
    tools = [{"type": "function", "function": {"name": name}} for name in ("get_order", "refund")]
    messages = [{"role": "user", "content": message}]
    while True:
        response = httpx.post(os.environ["MODEL_URL"], json={"model": "m", "messages": messages, "tools": tools})
        reply = response.json()["choices"][0]["message"]
        if not (calls := reply.get("tool_calls")):
            return reply["content"]
        messages += [reply, *({"role": "tool", "tool_call_id": call["id"], "content": "paid"} for call in calls)]
"""


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/tutorial.zh.md"])
def test_the_tutorial_works_as_written(project, page, monkeypatch):
    monkeypatch.delenv("ROADTEST_WORKERS")
    project.new_interpreters = True
    project.write("app.py", READERS_AGENT)
    with ModelServer(lambda request: "I cannot." if request.results else Say(calls=[("get_order", {})])) as server:
        project.env["MODEL_URL"] = f"{server.url}/chat/completions"
        follow(project, page)
    assert "missing_details" in (project.folder / "report.html").read_text(encoding="utf-8")


def targets(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\])", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    return [(page.parent / link).resolve() for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    assert [target for target in targets(page) if not target.exists()] == []


def test_the_readme_lists_every_page():
    listed = targets(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/**/*.md") if page.resolve() not in listed] == []


def test_the_reference_names_every_command_and_public_name():
    cli, api = ((ROOT / f"docs/reference/{page}.md").read_text(encoding="utf-8") for page in ("cli", "python"))
    assert [name for panel in COMMANDS.values() for name in panel if not re.search(rf"`{name}\b", cli)] == []
    assert [name for name in roadtest.__all__ if not re.search(rf"`{name}[`(]", api)] == []


def test_the_python_example_runs(project, monkeypatch, capsys):
    project.cli("init", "refunds")
    monkeypatch.chdir(project.folder)
    exec(blocks("docs/reference/python.md")[0][1])
    assert capsys.readouterr().out.startswith("passed 1.0\nrefund_after_timeout.0.0 pass []\n")


def test_tests_reach_private_names_through_one_module():
    def has_private_import(file):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        return any(module.startswith("roadtest.") and module != "roadtest.plugins" for module in modules)

    assert [file.name for file in ROOT.glob("tests/**/*.py") if has_private_import(file)] == ["internals.py"]
