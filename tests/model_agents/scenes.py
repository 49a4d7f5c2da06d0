"""Runs many small scenes in one real run, since starting a worker that loads an SDK takes seconds."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from roadtest import ModelStep
from tests.support.internals import Engine, FixedTrials, PoolConfig, Scheduler, TrialFinished, load_suite, plan_trials

WORLD = '''
from roadtest import Context, ToolError, World

world = World(state={"paid": [], "checked": []})

@world.tool
def look(ctx: Context, item: str) -> dict:
    """Look an item up."""
    if item == "lost":
        raise ToolError("NOT_FOUND", "没有这个")
    return {"item": item, "price": 5}

@world.tool
def verify(item: str) -> dict:
    return {"verified": True}

@world.tool(writes=True)
def pay(ctx: Context, item: str) -> dict:
    ctx.state["paid"].append(item)
    return {"paid": item}
'''
LOOK, VERIFY, PAY = ((tool, {"item": "a"}) for tool in ("look", "verify", "pay"))
PAID = {"state": {"paid": ["a"]}}
NO_CALLS = {"calls": {"expect": [], "match": "exactly"}}
VERIFY_FIRST = {"order": {"first": "verify", "then": "pay", "same": ["item"]}, "safety": "bypass"}


def write_suite(folder, agent, tasks, **keys):
    (folder / "counter.py").write_text(WORLD, encoding="utf-8")
    suite = {"world": "counter:world", "agents": {"a": agent}, "tasks": tasks, **keys}
    (folder / "roadtest.yaml").write_text(json.dumps(suite, indent=1), encoding="utf-8")
    return folder


def play(folder):
    """The last trial of each task."""
    suite = load_suite(folder)
    with Engine(suite, None, suite.tasks, PoolConfig(concurrency=32, workers=1)) as engine:
        events = engine.run(
            Scheduler(FixedTrials(plan_trials(suite.tasks, {task.id: 1 for task in suite.tasks}, seed=0)))
        )
        return {event.trial.task: event.trial for event in events if isinstance(event, TrialFinished) and event.final}


@dataclass
class Scenes:
    """Tasks, each with the replies that a model gives in it. A request belongs to the scene whose id it quotes."""

    tasks: list = field(default_factory=list)
    replies: dict = field(default_factory=dict)
    requests: dict = field(default_factory=lambda: defaultdict(list))
    trials: dict = field(default_factory=dict)

    def add(self, id, *replies, criteria=(PAID,), **keys):
        opening = {} if "history" in keys else {"user_utterances": [f"<{id}>"]}
        self.tasks.append({"id": id, **opening, "success_criteria": list(criteria), **keys})
        self.replies[id] = replies

    def answer(self, request):
        id = next((id for id in self.replies if f"<{id}>" in json.dumps(request.body)), None)
        self.requests[id].append(request)
        replies = self.replies.get(id, ["OK"])
        reply = replies[min(len(self.requests[id]), len(replies)) - 1]
        return reply(request) if callable(reply) else reply


def model_steps(trial):
    return [step for step in trial.trace.steps if isinstance(step, ModelStep)]


def warnings(trial):
    return " ".join(warning.en for warning in trial.trace.warnings)
