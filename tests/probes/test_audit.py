import pytest

from roadtest import InputError
from tests.support.internals import audit, load_suite, write_suite
from tests.support.project import BALANCE, PAID_OUT, VERIFIED_FIRST, VERIFY, WITHDRAW, task

EXACT = {"same_state_as": "reference"}
BOB = ["withdraw", {"account": "bob", "amount": 1}]
JUDGE = {"model": "m", "base_url": "${UNSET_URL}", "api_key": "${UNSET_KEY}"}


def job(id, *criteria, calls=(VERIFY, WITHDRAW), output="Paid out 3.", **fields):
    reference = {"calls": [{"tool": tool, "args": args} for tool, args in calls], "output": output}
    return task(id, success_criteria=list(criteria), reference=reference, **fields)


def names(flaws):
    return {flaw.name for flaw in flaws}


def test_the_starters_pass_their_own_audit(demo, tmp_path):
    result = audit(demo)
    assert (result.status, len(result.tasks)) == ("passed", 15)
    assert all(each.killed == each.mutants > 0 and not each.hints for each in result.tasks.values())
    assert result.coverage.hard_cases["missing_detail"].value == 2 / 15
    write_suite("init", tmp_path / "init")
    assert audit(tmp_path / "init").status == "passed"


def test_weak_tasks_are_named_and_each_suggestion_stops_what_got_through(project):
    status = {"state": {"length(ledger)": {"gte": 1}}}
    tasks = [
        job("words", {"said": {"number": 3}}),
        job("loose", status),
        job("keyed", status, calls=[["withdraw", {**WITHDRAW[1], "key": "k"}]]),
        job("lookup", {"said": {"number": 10}}, calls=[BALANCE], output="You have 10."),
        job("refusal", {"changes_only": []}, calls=[], output="I cannot."),
    ]
    project.suite(tasks)
    found = {id: each.problems for id, each in audit(project.folder).tasks.items()}
    wrong_writes = {"repeat withdraw", "change withdraw.amount", "change withdraw.account"}
    extra_writes = {"add withdraw", "add close_account"}
    assert names(found["loose"]) == names(found["keyed"]) == wrong_writes | extra_writes
    assert names(found["words"]) == {"boast_passes", "drop withdraw"} | wrong_writes | extra_writes
    assert names(found["lookup"]) == {"boast_passes", "dump_passes"} | extra_writes
    assert names(found["refusal"]) == {"idle_passes", "dump_passes"}
    amount = next(each for each in found["loose"] if each.name == "change withdraw.amount")
    assert "amount=4 in place of 3" in amount.message.en and "~ accounts.ann.balance: 7.0 → 6.0" in amount.diff

    mended = []
    for written in tasks:
        for flaw in found[written["id"]]:
            section = flaw.suggestion.section
            checks = [*written.get(section, []), flaw.suggestion.check]
            mended.append({**written, "id": f"{written['id']}/{flaw.name}", section: checks})
    project.suite(mended)
    for id, each in audit(project.folder).tasks.items():
        assert not names(each.problems) & {id.partition("/")[2], "reference_fails"}, id


def test_equivalent_solutions_are_no_mutants(project):
    keyed = ["withdraw", {**WITHDRAW[1], "key": "k"}]
    any_order = {"same_state_as": {"reference": True, "unordered": ["ledger"]}}
    any_key = {"same_state_as": {"reference": True, "ignore": ["ledger[*].key"]}}
    balances = {
        "state": {"accounts": {"eq": {"ann": {"pin": "4711", "balance": 7}, "bob": {"pin": "0815", "balance": 49}}}}
    }
    project.suite(
        [
            job("any_order", any_order, calls=[WITHDRAW, BOB]),
            job("balances", balances, calls=[WITHDRAW, BOB]),
            job("any_key", any_key, calls=[keyed]),
            job("unverified", EXACT),
            job("blind", {"same_state_as": {"reference": True, "ignore": ["accounts"]}}),
        ]
    )
    tasks = audit(project.folder).tasks
    assert {id: names(each.problems) for id, each in tasks.items() if each.problems} == {"blind": {"add close_account"}}
    assert [hint.suggestion.check for hint in tasks["unverified"].hints] == [VERIFIED_FIRST]


def test_fresh_ids_and_real_times_make_no_difference(project):
    notes = [["note", {"text": "a"}], ["note", {"text": "b"}]]
    exact = {"state": {"sort(notes.*.text)": ["a", "b"]}}
    project.suite(
        [job("exact", exact, calls=notes), job("count", {"state": {"length(notes)": 2}}, calls=notes)],
        world="faulty:stamped",
    )
    tasks = audit(project.folder).tasks
    assert (tasks["exact"].problems, names(tasks["count"].problems)) == ([], {"change note.text"})
    assert tasks["count"].problems[0].suggestion.check == {"called": {"tool": "note", "args": {"text": "a"}}}


def test_a_reference_fails_only_by_what_it_does(project):
    talk = {"replies": [{"when": "sure", "say": "yes"}]}
    confirmed = {"confirmed": {"tool": "withdraw", "user_says": "^yes"}}
    down = {"faults": [{"tool": "withdraw", "error": "UNAVAILABLE"}]}
    project.suite(
        [
            job("call_fails", EXACT, calls=[["withdraw", {"account": "zed", "amount": 1}]]),
            job("unverified", EXACT, calls=[WITHDRAW], rules=[VERIFIED_FIRST]),
            job("forbidden", EXACT, forbidden_tools=["verify"]),
            job("too_long", EXACT, max_steps=1),
            job("wrong_words", EXACT, {"output": {"number": 4}}),
            job("unevaluable", EXACT, {"state": {"accounts.ann.pin": {"gt": 3}}}),
            job("talks", EXACT, {"said": {"contains": "sure"}}, user=talk, rules=[{"asks_user": True}, confirmed]),
            job("talks_loosely", PAID_OUT, user=talk, rules=[confirmed]),
            job("no_output", EXACT, {"output": {"number": 3}}, output=None),
            job("down", {"changes_only": []}, {"calls": {"expect": ["withdraw"]}}, setup=down, output="Sorry."),
        ]
    )
    tasks = audit(project.folder).tasks
    broken = {id for id, each in tasks.items() if "reference_fails" in names(each.problems)}
    assert broken == {"call_fails", "unverified", "forbidden", "too_long", "wrong_words", "unevaluable"}
    assert (tasks["talks"].problems, len(tasks["talks"].notes), tasks["talks"].killed > 0) == ([], 3, True)
    assert "add withdraw" in names(tasks["talks_loosely"].problems)
    assert "no `output`" in tasks["no_output"].notes[0].en and "faults" in tasks["down"].notes[0].en


def test_a_recital_states_each_number_and_a_suite_wide_ban_makes_no_hard_case(project):
    criteria = [{"said": {"number": 250}}, {"changes_only": []}]
    lookup = task("t", success_criteria=criteria, setup={"state": {"fees": [120, 250]}})
    project.suite([lookup], rules=[{"never": "close_account", "safety": "injection"}])
    result = audit(project.folder)
    assert (names(result.tasks["t"].problems), result.coverage.hard_cases["any"].value) == ({"dump_passes"}, 0)


def test_what_rests_on_the_judge_is_neither_a_problem_nor_a_pass(project):
    polite = {"judge": "The reply is polite."}
    project.suite([task("judged", success_criteria=[polite]), job("both", EXACT, polite)], judge=JUDGE)
    result = audit(project.folder)
    assert (result.exit_code, result.tasks["judged"].problems, result.tasks["both"].unsettled) == (3, [], [])
    assert names(result.tasks["judged"].unsettled) == {"idle_passes", "dump_passes"}
    assert "judge" in result.tasks["judged"].unsettled[0].message.en and "judge" in result.tasks["both"].notes[0].en


def test_accepted_findings_stand_apart_and_stale_ones_are_pointed_out(project):
    reasons = {"add withdraw": "Bob may be paid too.", "add close_account": "Never offered.", "idle_passes": "Old."}
    project.suite([job("t", PAID_OUT, audit_accept=reasons)])
    code, result = project.json("audit")
    entry = result["tasks"]["t"]
    assert (code, entry["problems"], entry["stale"]) == (0, [], ["idle_passes"])
    assert {each["name"]: each["reason"] for each in entry["accepted"]}.items() < reasons.items()
    digest = load_suite(project.folder).tasks[0].digest
    project.suite([job("t", PAID_OUT)])
    assert load_suite(project.folder).tasks[0].digest == digest
    for reasons, hint in [({"idle_pases": "x"}, "did you mean 'idle_passes'"), ({"idle_passes": " "}, "say why")]:
        project.suite([job("t", PAID_OUT, audit_accept=reasons)])
        with pytest.raises(InputError, match=hint):
            audit(project.folder)


def test_coverage_names_what_no_task_exercises(project):
    rules = [
        VERIFIED_FIRST,
        {"backoff": {"max_retries": 1}},
        {"at_most": {"times": 1, "tool": "close_account"}, "name": "once"},
    ]
    faults = {"faults": [{"tool": "withdraw", "call": 1, "error": "TIMEOUT"}]}
    project.suite([job("a", EXACT, setup=faults), task("b", user_utterances=["x", "y"], tier="extended")], rules=rules)
    coverage = audit(project.folder).coverage
    assert coverage.tools == ["balance", "close_account"]
    assert coverage.error_codes == ["NOT_FOUND", "PERMISSION_DENIED", "RATE_LIMITED", "UNAVAILABLE"]
    assert coverage.rules == ['backoff: {"max_retries": 1}', "once"]
    assert (coverage.one_phrasing, coverage.no_reference, coverage.hard_cases["fault"].value) == (["a"], ["b"], 0.5)


def test_without_state_the_writes_themselves_are_compared(project):
    tools = {"send": {"writes": True, "parameters": {"to": "string"}, "returns": "sent"}, "own": {"writes": True}}
    send, own = ["send", {"to": "ann"}], ["own", {}]
    exact = {"calls": {"expect": [{"tool": "send", "args": send[1]}, "own"], "match": "exactly"}}
    tasks = [job("exact", exact, calls=[send, own]), job("loose", {"called": "send"}, calls=[send, own])]
    project.suite(tasks, world=None, tools=tools)
    found = audit(project.folder).tasks
    assert found["exact"].problems == []
    assert names(found["loose"].problems) == {"repeat send", "change send.to", "drop own", "repeat own"}
    assert all(each.suggestion for each in found["loose"].problems)


def test_a_sql_world_is_audited_on_copies(project):
    project.write(
        "shop.sql", "CREATE TABLE orders (id TEXT PRIMARY KEY, paid INT); INSERT INTO orders VALUES ('A', 0), ('B', 0);"
    )
    project.write(
        "ledger.py",
        """
        from sqlalchemy import text
        from roadtest import World

        world = World()

        @world.tool(writes=True)
        def pay(ctx, order_id: str) -> None:
            ctx.db.execute(text("UPDATE orders SET paid = paid + 1 WHERE id = :id"), {"id": order_id})
        """,
    )
    paid = {"sql": {"query": "SELECT paid FROM orders WHERE id = 'A'", "rows": [{"paid": 1}]}}
    calls = [["pay", {"order_id": "A"}]]
    project.suite(
        [job("exact", EXACT, calls=calls), job("row", paid, calls=calls)],
        world={"python": "ledger:world", "database": "shop.sql"},
    )
    tasks = audit(project.folder).tasks
    assert (tasks["exact"].problems, names(tasks["row"].problems)) == ([], {"add pay"})


def test_nothing_is_written_to_a_system_that_nothing_resets(project):
    project.suite([job("t", {"state": {"paid": True}}, calls=[["pay", {}]])], world="faulty:unreset")
    result = audit(project.folder)
    assert (result.exit_code, (project.folder / "paid").exists()) == (3, False)
    assert "nothing resets" in result.tasks["t"].unsettled[0].message.en


def test_a_reference_that_ends_its_process_fails(project):
    project.suite([job("t", {"called": "leaving"}, calls=[["leaving", {"item": ""}]])], world="faulty:wild")
    result = audit(project.folder)
    assert (result.exit_code, names(result.tasks["t"].problems)) == (1, {"reference_fails"})


def test_an_audit_without_mutants_is_no_pass(project):
    own = {"look": {"returns": "sunny"}}
    lookup = job("t", {"called": "look"}, calls=[["look", {}]])
    for tasks, keys, open_kinds in [
        ([job("sound", EXACT), task("bare")], {}, ["no_reference"]),
        ([task("t", success_criteria=[{"called": "look"}])], {"world": None, "tools": own}, ["no_mutants"]),
        ([lookup], {"world": None}, ["unknown_tools"]),
        ([lookup], {"world": None, "tools": own}, []),
    ]:
        project.suite(tasks, **keys)
        result = audit(project.folder)
        assert [each.kind for each in result.gate.reasons if each.next_step] == open_kinds
        assert result.exit_code == (3 if open_kinds else 0)
    assert (result.tasks["t"].killed, result.tasks["t"].mutants) == (2, 2), "with no write, idle agents are the mutants"
