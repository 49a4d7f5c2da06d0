from collections import Counter

from tests.support.project import VERIFIED_FIRST, WITHDRAW, task
from tests.triage.traffic import call, says, take_in, trace, triaged, user

READ = call("balance", {"account": "ann"}, {"balance": 10})
VERIFY = call("verify", {"account": "ann", "pin": "4711"}, {"ok": True})
PAY = call(*WITHDRAW, {"balance": 7})


def test_each_kind_of_bad_case_gets_a_cluster(project):
    project.suite(None, rules=[VERIFIED_FIRST])
    slow = call("balance", {"account": "ann"}, error="TIMEOUT")
    traces = [
        trace("long", user("Pay me now"), READ, PAY, says("Paid."), signals={"thumbs_down": True}),
        *(trace(f"pay{n}", user(f"Pay {n} to a{n}@example.com"), PAY, says("Paid.")) for n in range(4)),
        *(trace(f"slow{n}", user("Balance?"), slow, says("Sorry.")) for n in range(3)),
        *(trace(f"text{n}", user("Hi"), call("balance", {}, f"Error: no account A{n}"), says("No.")) for n in range(2)),
        trace("loop", user("Balance?"), READ, READ, READ, says("10")),
        trace("model", user("Hi"), {"step_type": "model_call", "model": "m", "error": "RATE_LIMITED"}),
        trace("open", user("Pay"), VERIFY, PAY, READ, says("Paid."), signals={"resolved": False}),
        trace("lost", user("Hi"), says("Bye."), success=False),
        trace("fine", user("Pay"), VERIFY, PAY, says("Paid."), signals={"resolved": True, "thumbs_down": False}),
    ]
    take_in(project, traces)
    status, found = project.json("triage", "prod")
    assert (status, found["traces"], found["bad"]) == (0, 15, 14)
    assert [(each["size"], each["kind"], each["summary"]) for each in found["clusters"]] == [
        (5, "rule", "withdraw without verify first"),
        (3, "tool_error", "balance failed with TIMEOUT"),
        (2, "tool_error", 'balance failed with "no account #"'),
        (1, "loop", "looped on balance"),
        (1, "signal", "not resolved, after withdraw"),
        (1, "failure", "recorded as a failure, with no tool call"),
        (1, "model_error", "the model failed with RATE_LIMITED"),
    ]
    first = found["clusters"][0]
    assert (first["representative"], first["distinct"], first["others"]) == ("pay0", 2, ["long"])
    assert (first["safety"], first["also"]) == ("bypass", [{"summary": "thumbs down, after withdraw", "size": 1}])


def test_a_small_cluster_of_safety_events_is_never_left_off(project):
    project.suite(None, rules=[VERIFIED_FIRST])
    common = [trace(f"t{n}", user("[red]x\x1b[2J"), says("No."), signals={"takeover": 1}) for n in range(2)]
    take_in(project, [*common, trace("-a b", user("付款"), PAY)])
    shown = project.cli("triage", "--limit", 1, "--lang", "zh").stdout
    assert r"[red]x\x1b[2J" in shown
    assert "安全事件：绕过校验" in shown
    assert shown.rstrip().endswith(" '-a b'")


def test_faults_that_a_task_injects_are_no_bad_cases(project):
    faults = {"faults": [{"tool": "balance", "error": "TIMEOUT"}]}
    calls = [["balance", {"account": "ann"}], WITHDRAW]
    project.suite([task("fine", calls, setup=faults), task("idle", calls[:1], setup=faults)])
    project.run()
    (cluster,) = triaged(project, "latest").clusters
    assert (cluster.kind, cluster.representative, cluster.also) == ("failure", "idle.0.0", ())


def test_a_sample_reaches_rare_strata_and_follows_its_seed(project):
    traces = [trace(f"read{n}", user("Balance?"), call("get_balance", {}, 1), tags=["ask"]) for n in range(90)]
    traces += [trace(f"chat{n}", user("Hi"), says("Hi."), tags=["chat"]) for n in range(29)]
    traces += [trace("rare", user("Pay"), PAY), trace("bad", user("Pay"), PAY, success=False)]
    take_in(project, traces, suite=False)

    def drawn(size, seed=0):
        return [id for draw in triaged(project, sample=size, seed=seed).sample for id in draw.trials]

    assert Counter(id[:4] for id in drawn(13)) == {"read": 9, "chat": 3, "rare": 1}
    assert drawn(13) == drawn(13) != drawn(13, seed=1)
    assert drawn(1) == ["rare"]
    assert len(set(drawn(500))) == 120
    stratum = triaged(project, sample=2).to_dict()["sample"][1]
    assert [stratum[key] for key in ("intent", "length", "risk", "size")] == ["ask", "short", "reads", 90]


def test_a_trace_that_could_not_be_checked_is_not_taken_for_a_good_one(project):
    project.suite(None, rules=[VERIFIED_FIRST])
    take_in(project, [trace("t", user("Pay"), {"step_type": "tool_call", "tool": "verify"}, PAY)])
    found = triaged(project, sample=1)
    assert (found.bad, found.unchecked, found.sample) == (0, 1, [])
