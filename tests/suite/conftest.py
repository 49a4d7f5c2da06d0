import json
from pathlib import Path
from textwrap import dedent

import pytest

from roadtest import InputError
from tests.support.internals import load_suite

WORLD = """
from roadtest import Context, World

world = World(state={"orders": {"A1": {"status": "paid"}}, "refunds": []})

@world.tool
def get_order(ctx: Context, order_id: str) -> dict:
    return ctx.state["orders"][order_id]

@world.tool(writes=True)
def refund(ctx: Context, order_id: str, amount: float) -> dict:
    return {}

def is_fine(trace, before, after):
    return True
"""


class Folder:
    """The current folder, with a small shop in it."""

    def write(self, name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, bytes):
            content = (dedent(content) if isinstance(content, str) else json.dumps(content, indent=1)).encode()
        path.write_bytes(content)
        return path

    def load(self, content, name="tasks.yaml", **suite):
        self.write(name, content)
        self.write("roadtest.yaml", {"tasks": name, **suite})
        return load_suite()

    def task(self, content, name="tasks.yaml", **suite):
        (task,) = self.load(content, name, **suite).tasks
        return task

    def problems(self, content, name="tasks.yaml", **suite):
        with pytest.raises(InputError) as raised:
            self.load(content, name, **suite)
        return [str(problem) for problem in raised.value.problems]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Folder()
    made.write("store.py", WORLD)
    return made
