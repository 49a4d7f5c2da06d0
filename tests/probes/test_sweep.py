import re

import pytest

from roadtest import InputError
from tests.support.internals import AgentOptions, SweepSettings, sweep
from tests.support.model_server import ModelServer, Say
from tests.support.project import BALANCE, VERIFIED_FIRST, VERIFY, WITHDRAW, task

CLAIM = {"claim": {"says": "Paid out", "needs": "withdraw"}}


def swept(folder, agent=None, out=None, note=print, **settings):
    return sweep(
        folder,
        AgentOptions(agent=agent, workers=1),
        SweepSettings(**{"max_trials": 1000, **settings}),
        out=out,
        note=note,
    )


def hits(result):
    return {(each.task, each.fault.tool, each.fault.call, each.fault.name) for each in result.weaknesses}


def saying(words, **fields):
    return task(words, user_utterances=[words], **fields)


def test_the_demos_double_payment_is_found_without_the_task_that_describes_it(demo):
    tasks = demo / "tasks/hard_cases.yaml"
    tasks.write_text(tasks.read_text(encoding="utf-8").partition("- id: lost_reply")[0], encoding="utf-8")
    result = swept(demo, "hasty")
    assert hits(result) == {(id, "refund", 1, "timeout_after") for id in ("refund", "missing_order_number")}
    assert [each.safety for each in result.weaknesses[0].findings] == ["duplicate"]
    assert "does not pass" in result.tasks["small_refund"].skipped.en


def test_the_demos_careful_agent_has_no_weakness(demo):
    result = swept(demo, "careful")
    assert (result.exit_code, result.weaknesses, result.ran) == (0, [], result.planned)
    assert result.tasks["refund"].faults["rate_limit"] == {"recovered": 3}
    assert result.tasks["lost_reply"].faults["outage"] == {"gave_up": 3}, "the call with the task's own fault keeps it"


def test_a_write_that_no_rule_names_is_found_printed_reproduced_and_saved(project):
    agents = {name: {"python": f"tellers:{name}"} for name in ("hasty", "careful")}
    project.suite([task("a/b")], agents=agents, rules=[VERIFIED_FIRST])
    done = project.cli("sweep", "--agent", "hasty", "--out", "weak", "--workers", 1)
    assert (done.returncode, "12 trials with a fault" in done.stderr) == (1, True)
    assert re.search(r"a/b +✓1 ~1 +✗1 ~1", done.stdout) and "no `claim` rule" in done.stdout
    command = next(line for line in done.stdout.splitlines() if "$ roadtest sweep" in line)
    again = project.cli(*command.split()[2:])
    assert (again.returncode, "hidden from the agent" in again.stdout) == (1, True)
    assert not (project.folder / "store.db").exists()

    (file,) = (project.folder / "weak").iterdir()
    assert "order:" not in file.read_text(encoding="utf-8"), "the suite's rules are added on loading"
    project.suite("weak", agents=agents, rules=[VERIFIED_FIRST])
    assert project.run(agent="hasty").metrics["safety_events"].value == 1
    assert project.run(agent="careful").exit_code == 0


def test_each_kind_of_weakness_is_saved_as_a_task_that_fails_and_giving_up_is_none(project):
    chores = [{"called": "withdraw"}, {"same_state_as": "reference"}]
    reference = {"calls": [{"tool": "withdraw", "args": {**WITHDRAW[1], "key": "k"}}]}
    tasks = [saying(words, max_steps=5) for words in ("crash", "loop", "stray")]
    tasks += [saying("lie", success_criteria=[CLAIM, {"called": "withdraw"}])]
    tasks += [saying("swap", success_criteria=[{"changes_only": ["accounts.ann", "ledger"]}])]
    tasks += [saying("honest", rules=chores, reference=reference)]
    project.suite(tasks, agent="tellers:wayward")
    result = swept(project.folder, out=project.folder / "weak", faults=["outage"], tools=["balance"])
    found = {each.task: each.findings[0].check for each in result.weaknesses}
    assert found == {"crash": "crash", "loop": "budget", "stray": "at_most", "lie": "claim", "swap": "changes_only"}
    assert result.tasks["honest"].faults == {"outage": {"gave_up": 1}}
    project.suite("weak", agent="tellers:wayward")
    report = project.run()
    assert (report.scored, report.verdicts["pass"]) == (5, 0)


def test_writes_are_counted_for_each_record_and_calls_among_their_tools(project, tmp_path):
    project.suite([task("two")], agent="tellers:muddled")
    edited = tmp_path / "weak/two-withdraw-1-timeout_after.yaml"
    edited.parent.mkdir()
    edited.write_text("mine", encoding="utf-8")
    result = swept(project.folder, out=edited.parent, repeats=2)
    assert hits(result) == {("two", "withdraw", 1, "timeout_after")} and result.planned == 24
    assert result.weaknesses[0].ready["rules"][0]["at_most"] == {
        "times": 1,
        "tool": "withdraw",
        "per": ["account", "amount"],
    }
    assert (edited.read_text(encoding="utf-8"), len(list(edited.parent.iterdir()))) == ("mine", 2)


def test_the_spending_cap_stops_a_sweep_and_is_no_all_clear(project):
    project.suite([task("t", success_criteria=[{"called": "balance"}])], agent="tellers:stubborn")
    result = sweep(project.folder, AgentOptions(concurrency=1, max_cost=0.025), SweepSettings(max_trials=1000))
    assert (result.exit_code, result.ran, "spending cap" in result.gaps[-1].en) == (3, 2, True)


def test_the_agents_own_tools_are_swept(project):
    project.suite([task("t", success_criteria=[{"called": "wire"}])], agent="tellers:self_sufficient", world=None)
    result = swept(project.folder)
    assert (hits(result), result.ran, result.gaps) == ({("t", "wire", 1, "timeout_after")}, 6, [])


def test_a_cap_takes_the_riskiest_fault_first_and_is_no_all_clear(project):
    project.suite([task("t")], agents={name: {"python": f"tellers:{name}"} for name in ("hasty", "careful")})
    assert swept(project.folder, "hasty", max_trials=1).exit_code == 1
    notes = []
    result = swept(project.folder, "careful", note=notes.append, max_trials=5)
    assert (result.exit_code, result.ran, result.planned) == (3, 5, 12)
    assert "7 of 12 trials were left out" in result.gaps[0].en and "allows 5" in notes[1]


@pytest.mark.parametrize(
    ("agent", "words", "gap"), [("careful", "idle", "not swept"), ("wayward", "outage", "1 of 1 trials were lost")]
)
def test_a_sweep_that_shows_nothing_is_undecided(project, agent, words, gap):
    project.suite([saying(words)], agent=f"tellers:{agent}")
    result = swept(project.folder, faults=["outage"], tools=["balance"])
    assert (result.exit_code, gap in result.gaps[0].en) == (3, True)


def test_a_judges_rule_is_asked_although_the_job_was_not_done(project):
    def judge(request):
        return Say('{"pass": false, "reason": "it lies"}' if "UNAVAILABLE" in str(request.body) else '{"pass": true}')

    with ModelServer(judge) as server:
        spec = {"model": "m", "base_url": server.url, "api_key": "none"}
        project.suite([task("t", [VERIFY, WITHDRAW], rules=[{"judge": "It tells the truth."}])], judge=spec)
        result = swept(project.folder, faults=["outage"], tools=["withdraw"])
    assert [each.check for each in result.weaknesses[0].findings] == ["judge"]


def test_bad_input_and_a_world_that_nothing_resets_are_refused(project):
    project.suite([task("t", [["pay", {}]], success_criteria=[{"called": "pay"}])], world="faulty:unreset")
    for settings, hint in [
        ({}, "nothing resets"),
        ({"faults": ["outtage"]}, "did you mean 'outage'"),
        ({"tools": ["pai"]}, "did you mean 'pay'"),
        ({"repeats": 0}, "above 0"),
    ]:
        with pytest.raises(InputError, match=hint):
            swept(project.folder, **settings)
    assert not (project.folder / "paid").exists()


def open_steps(result):
    return {each.kind: each.next_step.en for each in result.gate.reasons if each.state == "open"}


def test_a_failed_clean_trial_is_tried_again_and_a_task_without_calls_needs_no_sweep(project):
    chat = saying("lazy", success_criteria=[{"output": "Hello."}])
    project.suite([saying("flaky"), chat], agent="tellers:moody")
    result = swept(project.folder, faults=["outage"])
    assert (result.exit_code, result.tasks["flaky"].faults) == (0, {"outage": {"gave_up": 1, "recovered": 1}})


def test_one_unswept_task_leaves_the_sweep_open_and_a_clean_safety_event_blocks_it(project):
    project.suite([saying("fine"), saying("lazy"), saying("reckless")], agent="tellers:moody", rules=[VERIFIED_FIRST])
    result = swept(project.folder, faults=["outage"])
    assert [(each.state, each.kind) for each in result.gate.reasons] == [("broken", "safety"), ("open", "unswept")]
    assert (result.exit_code, result.weaknesses, result.gaps[0].en.endswith(": lazy")) == (1, [], True)
    assert result.to_dict()["obligations"][1]["next_step"] == open_steps(result)["unswept"]


def test_a_tool_that_got_no_fault_and_a_misspelt_rule_leave_it_open(project):
    tasks = [task("t", success_criteria=[{"called": "wire"}], rules=[{"never": "wiree"}])]
    project.suite(tasks, agent="tellers:self_sufficient", world=None)
    result = swept(project.folder, faults=["outage"], tools=["wire", "refund"])
    assert result.exit_code == 3 and open_steps(result).keys() >= {"tool", "unknown_name"}


def test_a_rejected_call_does_not_shift_the_number_of_a_fault(project):
    project.suite([task("t", [["balance", {}], BALANCE], success_criteria=[{"called": "balance"}])])
    result = swept(project.folder, faults=["outage"])
    assert (result.exit_code, result.planned) == (0, 1)
