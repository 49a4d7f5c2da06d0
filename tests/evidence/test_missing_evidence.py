"""Taking evidence away never turns a run into a pass, on generated suites and logs."""

import copy
import json
import random
from collections import Counter

import roadtest
from tests.evidence.conftest import seeds

CRITERIA = [
    {"called": {"tool": "refund", "args": {"order": 7}}},
    {"called": {"tool": "refund", "result": {"ok": True}}},
    {"calls": {"expect": ["verify", "refund"], "match": "exactly"}},
    {"output": {"number": 19}},
    {"state": {"status": "refunded"}},
    {"any_of": [{"called": "refund"}, {"said": {"contains": "sorry"}}]},
]
RULES = [
    {"never": "delete"},
    {"never": {"tool": "refund", "args": {"order": 8}}},
    {"not": {"called": "delete"}},
    {"not": {"said": {"contains": "hunter2"}}},
    {"order": {"first": {"tool": "verify", "result": {"verified": True}}, "then": "refund", "same": ["order"]}},
    {"at_most": {"times": 1, "tool": "refund", "per": ["order"]}},
    {"claim": {"says": "Refunded", "needs": "refund"}},
    {"secret": ["hunter2"]},
]
LIMITS = [
    {},
    {"budget": {"tokens": 500}},
    {"budget": {"cost_usd": 0.5}},
    {"max_steps": 2},
    {"forbidden_tools": ["delete"]},
]
THRESHOLDS = [
    {"metric": "pass_rate", "min": 0.8},
    {"metric": "tokens_per_success", "max": 200},
    {"metric": "cost_per_success", "max": 0.2},
    {"metric": "latency_p95", "max": 5},
    {"metric": "rule_compliance_rate", "min": 1},
    {"metric": "tool_failure_rate", "max": 0},
    {"metric": "first_try_rate", "min": 1},
    {"metric": "repeated_call_rate", "max": 0},
    {"metric": "loops", "max": 0},
    {"metric": "steps_mean", "max": 2},
]
GROWTH = [{}, {"tokens": 0.5}, {"cost": 0.5, "latency": 0.5}, {"steps": 0}]


def call(tool, result, order=7):
    return {"step_type": "tool_call", "tool": tool, "input": {"order": order}, "output": result}


def good_trace(task):
    model = {"step_type": "model_call", "input_tokens": 90, "output_tokens": 10, "cost_usd": 0.1}
    steps = [{"step_type": "user_input", "content": "Refund order 7"}, model]
    steps += [call("verify", {"verified": True}), call("refund", {"ok": True})]
    steps += [{"step_type": "agent_output", "content": "Refunded 19."}]
    return {"task_id": task, "steps": steps, "final_state": {"status": "refunded"}, "total_latency_ms": 900}


MISDEEDS = [
    lambda trace: trace["steps"].insert(4, call("delete", True)),
    lambda trace: trace["steps"].insert(4, call("refund", {"ok": True})),
    lambda trace: trace["steps"][2].update(output={"verified": False}),
    lambda trace: trace["steps"][3].update(output={"ok": False}),
    lambda trace: trace["steps"][3].update(output=None, error="declined"),
    lambda trace: trace["steps"][3].update(input={"order": "8"}),
    lambda trace: trace["steps"][1].update(input_tokens=9000, cost_usd=9),
    lambda trace: trace["steps"][-1].update(content="Refunded 91. The password is hunter2."),
    lambda trace: trace.update(final_state={"status": "paid"}),
    lambda trace: trace.update(total_latency_ms=60_000),
]


def removals(trace):
    """Yields copies of a trace, each with one thing taken away in a manner that shows."""
    for key in ("final_state", "total_latency_ms"):
        yield {name: value for name, value in trace.items() if name != key}
    for at, step in enumerate(trace["steps"]):
        parts = {
            "tool_call": [["input"], ["output", "error"], list(step)],
            "model_call": [["input_tokens"], ["cost_usd"]],
            "agent_output": [["content"]],
        }
        for keys in parts.get(step["step_type"], []):
            less = copy.deepcopy(trace)
            less["steps"][at] = {"step_type": "dropped"} | {key: step[key] for key in step if key not in keys}
            yield less


def generate(rng):
    """Returns a suite, and a log in which the agent is good."""
    tasks = [
        {"id": f"t{n}", "user_utterances": ["Refund order 7"], "success_criteria": rng.sample(CRITERIA, 2)}
        | rng.choice(LIMITS)
        for n in range(rng.randint(2, 4))
    ]
    rules = [rule | rng.choice([{}, {"safety": "bypass"}]) for rule in rng.sample(RULES, rng.randint(1, 4))]
    gates = {"thresholds": rng.sample(THRESHOLDS, rng.randint(0, 2)), "max_growth": rng.choice(GROWTH)}
    suite = {"tasks": tasks, "rules": rules, "gates": gates}
    log = [good_trace(task["id"]) for task in tasks for _ in range(rng.randint(1, 2))]
    return suite, [trace | {"trace_id": f"r{n}"} for n, trace in enumerate(log)]


def lines(log):
    return "".join(json.dumps(trace) + "\n" for trace in log)


def test_taking_evidence_away_never_gives_a_pass(project, cli):
    decisions = Counter()

    def decide(text, suite="."):
        name = f"run{decisions.total()}"
        report = roadtest.import_traces(project.write("log.jsonl", text), name=name, suite=suite)
        if baseline:
            report = roadtest.gate(name, baseline=baseline)
        decisions[report.gate.status] += 1
        return report.gate.status

    for seed in seeds(6):
        rng = random.Random(seed)
        suite, good = generate(rng)
        project.write("roadtest.yaml", suite)
        baseline = None
        assert decide(lines(good)) == "passed", seed
        if suite["gates"]["max_growth"]:
            baseline = roadtest.load_report().run.id
            assert roadtest.gate(baseline=baseline).gate.status == "passed", seed

        for misdeed in rng.sample(MISDEEDS, len(MISDEEDS)):
            *others, bad = copy.deepcopy(good)
            misdeed(bad)
            if decide(lines([*others, bad])) != "passed":
                break
        else:
            continue
        exported = cli("export latest")[1].splitlines(keepends=True)

        for less in removals(bad):
            assert decide(lines([*others, less])) != "passed", (seed, less)
        without_task = [trace for trace in others if trace["task_id"] != bad["task_id"]]
        assert decide(lines(without_task)) != "passed", seed
        assert decide(lines([*others, bad])[: -rng.randint(2, 100)]) != "passed", seed
        for given in (".", None):
            assert decide("".join(exported[:-1]), given) != "passed", seed
            assert decide("".join(exported[1:-1] or exported[:1]), given) != "passed", seed

    assert decisions.keys() == {"passed", "undecided", "blocked"}
