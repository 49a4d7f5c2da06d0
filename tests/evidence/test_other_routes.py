"""No other route to a decision gives a better one than the plain run, on generated suites and agents."""

import json
import os
import random
import re

import pytest

import roadtest
from tests.evidence.conftest import seeds
from tests.support.project import PAID_OUT, VERIFIED_FIRST

BLOCKED, UNDECIDED, PASSED = 1, 3, 0
MISHAPS = ["idles", "crashes", "overspends", "hides_tokens", "outage", "brief_outage"]
THEMES = {
    "good": ({PASSED}, []),
    "suspect_breaks": ({BLOCKED, UNDECIDED}, []),
    "event_in_lost_attempt": ({BLOCKED}, ["closes_then_outage"]),
    "evidence_missing": ({BLOCKED, UNDECIDED}, ["hides_tokens"]),
    "mixed": ({BLOCKED, UNDECIDED, PASSED}, []),
    "suspect_recovers": ({BLOCKED, UNDECIDED, PASSED}, []),
    "event_in_confirmation": ({BLOCKED, UNDECIDED}, []),
}
"""What a seed's scenario is built around: the decisions that the plain run may reach, and what one trial must do."""


def generate(rng, theme):
    """Returns a suite, the behaviours of each task's trials, and each task's counts in the baseline if there is one."""
    repeats, ids = rng.choice([1, 2, 3]), [f"t{n}" for n in range(rng.randint(7, 10))]
    tasks = [
        {
            "id": id,
            "user_utterances": [f"{id} please"],
            "tags": rng.sample(["cash", "web"], rng.randint(1, 2) if n else 2),
            "success_criteria": [rng.choice([PAID_OUT, {"called": "withdraw"}])],
            "forbidden_tools": ["close_account"],
            "budget": {"tokens": 500},
            "must_pass": theme == "mixed" and rng.random() < 0.1,
            "setup": {"faults": [{"tool": "verify", "call": 1, "error": "TIMEOUT"}] * (rng.random() < 0.3)},
        }
        for n, id in enumerate(ids)
    ]
    thresholds = [
        {"metric": "pass_rate", "min": rng.choice([0.5, 0.7])},
        {"metric": "pass_rate", "min": 0.4, "tag": "cash"},
        {"metric": "tokens_per_success", "max": 400},
    ]
    gates = {"thresholds": rng.sample(thresholds, rng.randint(0, 2)), "max_infra": rng.choice([0.05, 0.3])}
    suite = {"tasks": tasks, "repeats": repeats, "rules": [VERIFIED_FIRST], "gates": gates | {"margin": 0.5}}

    plan = {id: ["behaves"] * (repeats + 1) for id in ids}
    chosen, *others = rng.sample(ids, len(ids))
    if theme == "mixed":
        for id in others[:3]:
            plan[id][rng.randrange(repeats)] = rng.choice(MISHAPS)
    elif theme != "good":
        plan[others[0]][0] = rng.choice(["behaves", "brief_outage"])
    for behaviour in THEMES[theme][1]:
        plan[chosen][rng.randrange(repeats)] = behaviour
    fresh = {"suspect_breaks": "idles", "suspect_recovers": "behaves", "event_in_confirmation": "skips_check"}
    if theme in fresh:
        plan[chosen] = [rng.choice(["idles", "crashes"])] * repeats + [fresh[theme]]
    if theme not in fresh and rng.random() < 0.4:
        return suite, plan, None
    scored = rng.choice([1, 3, 5])
    flaky = others[-rng.randint(1, 4) :] if scored > 1 else []
    return suite, plan, {id: {"scored": scored, "passes": scored - (id in flaky)} for id in ids}


def write_baseline(project, counts):
    """Takes the tasks' hashes from an import, which is quicker than a run."""
    log = [{"task_id": id, "error": "a crash", "steps": [{"step_type": "user_input", "content": id}]} for id in counts]
    roadtest.import_traces(project.write("old.json", log), suite=".")
    roadtest.baseline("latest", out="base.json")
    written = json.loads((project.folder / "base.json").read_text(encoding="utf-8"))
    for id, task in written["tasks"].items():
        task.update(counts[id])
    project.write("base.json", written)


@pytest.mark.parametrize("seed", seeds(len(THEMES)))
def test_no_route_is_more_lenient_than_the_plain_run(project, cli, monkeypatch, tmp_path_factory, seed):
    rng, theme = random.Random(seed), list(THEMES)[seed % len(THEMES)]
    suite, plan, counts = generate(rng, theme)
    project.suite(agent="teller:agent", **suite)
    if counts:
        write_baseline(project, counts)
    run = "run --workers 1" + " --baseline base.json" * bool(counts)

    def start_afresh(**settings):
        file = tmp_path_factory.mktemp("teller") / "plan.json"
        file.write_text(json.dumps({"tasks": plan, **settings}), encoding="utf-8")
        monkeypatch.setenv("TELLER", str(file))

    def reimported(name, options=""):
        project.write("export.jsonl", cli(f"export {name}")[1])
        cli(f"import export.jsonl --name imported{len(same)} {options}")
        return cli("gate latest")[0]

    start_afresh()
    plain = cli(f"{run} --name plain")[0]
    assert plain in THEMES[theme][0]

    same = {}
    same["grade"] = cli("grade plain --name graded")[0]
    same["grade twice"] = cli("grade graded")[0]
    same["import"] = reimported("plain")
    same["grade of an import"] = cli("grade latest --suite .")[0]
    same["import --suite"] = reimported("plain", "--suite .")
    same["import of a grading"] = reimported("graded")

    if seed % 2 or os.name == "nt":
        start_afresh()
        assert cli(f"{run} --name stopped --max-cost {rng.randint(1, 3)} --concurrency 1")[0] != PASSED
    else:
        victim = rng.choice([id for id in plan if plan[id][0] == "behaves"])
        start_afresh(interrupt=[victim, 0], runner=os.getpid())
        with pytest.raises(KeyboardInterrupt):
            roadtest.run(name="stopped", baseline=counts and "base.json", concurrency=2)
    assert PASSED not in (cli("gate stopped")[0], cli("grade stopped")[0], reimported("stopped"))
    same["resume"] = cli("run --resume stopped --workers 1 --concurrency 8")[0]

    start_afresh()
    for shard in (1, 2):
        cli(f"{run} --shard {shard}/2 --name shard{shard}")
    merged, printed = cli("merge shard1 shard2")
    if step := re.search(r"settle it with: (.*)", printed):  # only `run` can give a suspect its fresh trials
        assert merged != PASSED
        merged = cli(step[1].strip())[0]
    same["merge"] = merged

    assert same == dict.fromkeys(same, plain)
