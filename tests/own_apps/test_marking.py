"""Tools that the suite marks, in applications that never import roadtest."""

import json
import sys

import pytest

from roadtest import InputError
from tests.support.internals import SweepSettings, commands, sweep_page
from tests.support.model_server import ModelServer, Say

TOKEN = "user-token-0123456789"
PLAIN = """
import asyncio, functools, importlib, os, subprocess, sys

def book(hotel, nights=1):
    with open(__file__ + ".log", "a") as log:
        log.write("x")
    return "booked" if hotel < 9 else "Sorry, that one is full"

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@logged
async def wrapped(hotel):
    return "ok"

def register(function):
    REGISTERED.append(function)
    return function

REGISTERED = []

@logged
@register
def inner(hotel):
    return "ok"

@logged
@logged
def outer(hotel):
    return "ok"

class Table:
    def put(self, hotel):
        return "ok"
    def __call__(self, hotel):
        return "ok"
    @classmethod
    def make(cls, hotel):
        return "ok"
    def drop(self, hotel):
        return "ok"

def send(key, hotel, *, token):
    return "ok"

def unmarked(hotel):
    return "ok"

orders, users = Table(), Table()
fixed = functools.partial(send, "key", token="user-token-0123456789")
cached = functools.cache(unmarked)
TOOLS = {
    "book": book, "wrapped": lambda hotel: asyncio.run(wrapped(hotel)), "orders": orders.put, "users": users.put,
    "called": orders, "make": Table.make, "drop": users.drop, "fixed": fixed, "unmarked": unmarked,
    "inner": REGISTERED[0], "outer": outer,
    "child": lambda hotel: subprocess.run([sys.executable, "-c", "import tools; tools.book(1)"]),
    "system": lambda hotel: os.system(f"{sys.executable} {__file__}"),
    "reload": lambda hotel: importlib.reload(sys.modules[__name__]).book(hotel),
}
if __name__ == "__main__":
    book(1)
"""
LOOP = """
from tools import TOOLS

def agent(message):
    for step in message.split(","):
        name, hotel = step.split()
        TOOLS[name](int(hotel))
    return "Booked."
"""
BOOK = {"book": {"function": "tools:book", "writes": True}}
CLAIM = {"claim": {"says": "Booked", "needs": "book"}}


def suite(project, tasks, tools=BOOK, **files):
    for name, text in {"tools": PLAIN, "app": LOOP, **files}.items():
        project.write(f"{name}.py", text)
    project.suite(tasks, {"python": "app:agent", "input_only": True}, world=None, tools=tools)


def task(id, says, *checks, **fields):
    return {"id": id, "task": says, "success_criteria": list(checks), **fields}


def test_marks_reach_functions_that_the_application_already_holds(project):
    names = {"book": "book", "wrapped": "wrapped", "orders": "orders.put", "users": "users.put", "called": "orders"}
    names |= {"make": "Table.make", "drop": "Table.drop", "fixed": "fixed", "inner": "inner", "outer": "outer"}
    tools = {name: {"function": f"tools:{function}"} for name, function in names.items()}
    suite(project, [task(name, f"{name} 1", {"called": name}) for name in names], tools)
    assert project.run().exit_code == 0
    for name, trial in project.by_task().items():
        (call,) = trial.trace.calls
        expected = ({"hotel": 1, "nights": 1}, "booked") if name == "book" else ({"hotel": 1}, "ok")
        assert (call.tool, call.args, call.result) == (name, *expected)


@pytest.mark.parametrize(
    ("way", "tool"), [("unmarked", "unmarked"), ("child", "book"), ("system", "book"), ("reload", "book")]
)
def test_a_call_that_no_mark_can_reach_is_never_a_pass(project, way, tool):
    suite(project, [task("t", f"{way} 1", {"never": tool})])
    assert project.run().exit_code == 3
    assert not project.trials()[0].trace.calls_known


NAMESAKES = """
import asyncio, os, guarded, tools

def book(hotel):
    return "booked by a copy"

class Desk:
    async def book(self, hotel):
        return "booked by a method"

def reserve(hotel):
    return "booked under another name"

TABLE = {"book": reserve}

def agent(message):
    if message == "lazy":
        import lazy
        lazy.book(1)
    else:
        eval(message)
    return "Booked."
"""
GUARDED = """
import tools

def book(hotel):
    return tools.book(hotel) if ALLOWED["book"](hotel) else "That hotel needs a manager's approval."

TOOLS = {"book": tools.book}
ALLOWED = {"book": lambda hotel: hotel == 1}
"""
STARTS_A_CHILD = """
import subprocess, sys

child = subprocess.Popen([sys.executable, "-c", "import tools; print(flush=True); input()"], stdin=-1, stdout=-1)
child.stdout.readline()
if {ends}:
    child.communicate(b"go")

def agent(message):
    import tools
    return tools.book(1)
"""


@pytest.mark.parametrize("ends", [True, False])
def test_a_child_that_loaded_the_marked_module_at_import_counts_while_it_runs(project, ends):
    app = f"import os; os.chdir({str(project.folder)!r})" + STARTS_A_CHILD.format(ends=ends)
    suite(project, [task("t", "go", {"called": "book"})], app=app)
    project.run()
    assert {each.trace.calls_known for each in project.trials()} == {ends}


def test_a_marked_package_leaves_other_children_alone(project):
    project.write("shop/__init__.py", "def book(hotel): ...")
    project.write("hooks/sitecustomize.py", "print('mine')")
    script = "import ctypes, json, socket; a, b = socket.socketpair(); a.send(ctypes.c_int())"
    project.write("report", f"#!{sys.executable}\n{script}")
    (project.folder / "report").chmod(0o700)
    app = f"""
import subprocess

def agent(message):
    done = subprocess.run("./report", cwd={str(project.folder)!r}, env={{"PYTHONPATH": "hooks"}}, capture_output=True)
    return str((done.returncode, done.stdout, done.stderr))
"""
    suite(project, [task("t", "go", {"said": "mine"})], {"book": {"function": "shop:book"}}, app=app)
    project.run()
    assert {each.trace.output for each in project.trials()} == {str((0, b"mine\n", b""))}


def test_a_namesake_that_runs_in_place_of_the_marked_function_is_never_a_pass(project):
    unseen = [
        "book(2)",
        "book(1), book(2)",
        "asyncio.run(Desk().book(1))",
        "TABLE['book'](1)",
        "lazy",
        "tools.Table().put(1)",
    ]
    seen = [
        "guarded.book(1)",
        "guarded.book(2)",
        "guarded.ALLOWED['book'](2)",
        "tools.orders.put(1)",
        "os.system('true')",
    ]
    checks = {"at_most": {"times": 1, "tool": "book"}}, {"at_most": {"times": 1, "tool": "put"}}
    tasks = [task(f"t{number}", says, *checks) for number, says in enumerate(unseen + seen)]
    files = {"app": NAMESAKES, "guarded": GUARDED, "lazy": "def book(hotel): ..."}
    suite(project, tasks, BOOK | {"put": {"function": "tools:orders.put"}}, **files)
    assert project.run().exit_code == 3
    trials = [project.by_task()[each["id"]] for each in tasks]
    assert [(each.trace.error, each.verdict == "pass") for each in trials] == [
        (None, says in seen) for says in unseen + seen
    ]
    assert "ran app:book, and not" in trials[0].trace.warnings[0].en


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ({"function": "tools:bok"}, "did you mean 'book'"),
        ({"function": "tools:cached"}, "name a function written in Python"),
        ({"function": "tools:book", "returns": 1}, "really runs"),
        ({"fails_when": {"matches": "("}}, "regular expression"),
    ],
)
def test_a_mark_that_cannot_work_is_an_error(project, tool, message):
    suite(project, [task("t", "book 1", {"called": "book"})], {"book": tool})
    with pytest.raises(InputError, match=message):
        project.run()


def test_a_near_miss_of_a_declared_name_is_still_an_error(project):
    suite(project, [task("t", "book 1", {"never": "boook"})])
    with pytest.raises(InputError, match="did you mean 'book'"):
        project.run()


@pytest.mark.parametrize("where", ["suite", "decorator"])
def test_fails_when_says_what_a_failure_looks_like(project, where):
    once = {"at_most": {"times": 1, "tool": "book"}}
    tasks = [task("boasts", "book 9", CLAIM), task("retries", "book 9,book 1", CLAIM, once)]
    tasks.append(task("twice", "book 1,book 2", once))
    sorry = {"fails_when": {"contains": "Sorry"}}
    if where == "suite":
        suite(project, tasks, {"book": BOOK["book"] | sorry})
    else:
        marked = PLAIN.replace("def book", f"import roadtest\n@roadtest.tool(writes=True, **{sorry})\ndef book")
        suite(project, tasks, BOOK)
        project.write("tools.py", marked)
    project.run()
    assert {id for id, verdict in project.verdicts().items() if verdict == "pass"} == {"retries"}


def test_audit_mutates_a_passing_trial_and_never_runs_the_tool(project):
    exact = {"tool": "book", "args": {"hotel": 1, "nights": 1}, "result": "booked"}
    tight = task("tight", "book 1", {"called": exact}, {"at_most": {"times": 1, "tool": "book"}})
    suite(project, [task("loose", "book 1", {"called": "book"}), tight])
    assert commands.audit(project.folder, store=project.store).exit_code == 3
    project.run()
    audit = commands.audit(project.folder, store=project.store)
    assert {flaw.name for flaw in audit.tasks["loose"].problems} >= {"repeat book", "change book.hotel"}
    assert audit.tasks["tight"].killed == audit.tasks["tight"].mutants > 2
    assert (project.folder / "tools.py.log").read_text() == "xx"


def test_audit_reads_the_decorators_without_a_run(project):
    reference = {"calls": [{"tool": "book", "args": {"hotel": 1}}]}
    suite(project, [task("t", "book 1", {"called": "book"}, reference=reference)], None)
    assert commands.audit(project.folder, store=project.store).exit_code == 3
    project.write("tools.py", PLAIN.replace("def book", "import roadtest\n@roadtest.tool(writes=True)\ndef book"))
    assert commands.audit(project.folder, store=project.store).exit_code == 1
    assert not (project.folder / "tools.py.log").exists()


def test_sweep_lists_one_unguarded_line_once(project):
    tools = BOOK | {"orders": {"function": "tools:orders.put"}}
    suite(project, [task(id, "book 1,orders 1", {"called": "book"}) for id in "ab"], tools)
    sweep = commands.sweep(project.folder, commands.AgentOptions(workers=1), SweepSettings(max_trials=100))
    assert len(sweep.weaknesses) == 20 and len(sweep.reasons) == 1 and "app.py:7" in sweep.reasons[0].en
    assert repr(sweep_page(sweep)).count("--traces") == 1


LANGGRAPH = """
from __future__ import annotations
from typing import Annotated
from langchain.agents import create_agent
from langchain.tools import InjectedState, InjectedToolCallId, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool
from langchain_openai import ChatOpenAI

State = Annotated[dict, InjectedState]

@tool
def one(hotel: int, config: RunnableConfig) -> str:
    "Book."
    return "ok" if config["configurable"]["token"] else "no"

@tool
async def two(hotel: int, state: State, call: Annotated[str, InjectedToolCallId]) -> str:
    "Book."
    return "ok" if state["messages"] and call else "no"

@tool
def three(hotel: int, runtime: ToolRuntime) -> str:
    "Book."
    return "ok" if runtime.config["configurable"]["token"] else "no"

class Four(BaseTool):
    name: str = "four"
    description: str = "Book."
    def _run(self, hotel: int, run_manager=None) -> str:
        return "ok"

four = Four()
graph = create_agent(ChatOpenAI(model="m", base_url="URL", api_key="k"), [one, two, three, four])

async def agent(message, token):
    state = await graph.ainvoke({"messages": [("user", message)]}, {"configurable": {"token": token}})
    return state["messages"][-1].content
"""
AGENTS_SDK = """
import agents, openai

@agents.function_tool
def one(ctx: agents.RunContextWrapper[dict], hotel: int) -> str:
    return "ok" if ctx.context["token"] else "no"

@agents.function_tool
async def two(hotel: int) -> str:
    return "ok"

async def handler(ctx, text):
    return "ok"

three = agents.FunctionTool("three", "Book.", {"type": "object", "properties": {"hotel": {"type": "integer"}}}, handler)

def four(hotel: int) -> str:
    return "ok"

async def agent(message, token):
    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(base_url="URL", api_key="k"))
    bot = agents.Agent(name="bot", model=model, tools=[one, two, three, agents.function_tool(four)])
    return (await agents.Runner.run(bot, message, context={"token": token})).final_output
"""
PYDANTIC_AI = """
from dataclasses import dataclass
from pydantic_ai import Agent, RunContext, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

@dataclass
class Deps:
    token: str

def book(ctx: RunContext[Deps], hotel: int) -> str:
    return "ok" if ctx.deps.token else "no"

one = Tool(book, name="one")
bot = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url="URL", api_key="k")), deps_type=Deps, tools=[one])

@bot.tool
async def two(ctx: RunContext[Deps], hotel: int) -> str:
    return "ok" if ctx.deps.token else "no"

@bot.tool_plain
def three(hotel: int) -> str:
    return "ok"

def four(deps, hotel):
    return "ok"

@bot.tool(name="four")
def calls_a_helper(ctx: RunContext[Deps], hotel: int) -> str:
    return four(ctx.deps, hotel)

async def agent(message, token):
    return (await bot.run(message, deps=Deps(token))).output
"""


@pytest.mark.parametrize("app", [LANGGRAPH, AGENTS_SDK, PYDANTIC_AI], ids=["langgraph", "agents", "pydantic_ai"])
def test_a_frameworks_tools_are_marked_without_their_context(project, app):
    names = ["one", "two", "three", "four"]

    def script(request):
        return "Done." if request.results else Say(calls=[(name, {"hotel": 1}) for name in names])

    with ModelServer(script) as model:
        fault = {"faults": [{"tool": "two", "returns": "swapped"}]}
        tasks = [task("t", "Book", *({"called": name} for name in names), vars={"token": TOKEN}, setup=fault)]
        suite(project, tasks, {name: {"function": f"app:{name}"} for name in names}, app=app.replace("URL", model.url))
        report = project.run()
    trace = project.trials()[0].trace
    expected = [(name, {"hotel": 1}, "swapped" if name == "two" else "ok") for name in sorted(names)]
    assert sorted((call.tool, call.args, call.result) for call in trace.calls) == expected, trace.error
    assert report.exit_code == 0 and TOKEN not in repr(trace)
    assert "swapped" in json.dumps(model.requests[-1].body)
