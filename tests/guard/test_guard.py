import asyncio
import inspect
import json
import re
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import roadtest
from roadtest import Guard, InputError, ToolError
from tests.support.internals import guard as guard_module
from tests.support.project import VERIFIED_FIRST

ONCE = {"at_most": {"times": 1, "tool": "withdraw", "per": ["account"]}, "safety": "duplicate"}
SMALL = {"never": {"tool": "withdraw", "args": {"amount": {"gt": 100}}}}


@pytest.fixture
def bank(project):
    """Makes a guard with two tools. `paid` lists the withdrawals that ran, and `then` is called inside each."""

    def make(*rules, approval=False, then=lambda: None, **options):
        project.write("roadtest.yaml", {"world": "missing:world", "tasks": "missing/", "rules": rules})
        with warnings.catch_warnings(action="ignore"):
            guard, paid = Guard(project.folder, log=project.folder / "refused.jsonl", **options), []

        @guard.tool(writes=False)
        def verify(account: str, pin: str) -> dict:
            return {"ok": pin == "4711"}

        @guard.tool(approval=approval, idempotency_key="key")
        def withdraw(account: str, amount: float = 3, key: str | None = None):
            """Pay money out."""
            paid.append(account)
            return then() or {"paid": amount}

        return SimpleNamespace(guard=guard, verify=verify, withdraw=withdraw, paid=paid)

    return make


def refused(function, *args, **kwargs):
    with pytest.raises(ToolError, match="PERMISSION_DENIED") as caught:
        function(*args, **kwargs)
    return caught.value.message


def fail(error):
    raise error


def test_a_precondition_holds_per_conversation_and_across_turns(bank):
    b = bank(VERIFIED_FIRST)
    with b.guard.conversation("one"):
        assert "without verify first" in refused(b.withdraw, "ann")
        b.verify("ann", "0000"), b.verify("bob", "4711")
        refused(b.withdraw, "ann")
        b.verify("ann", pin="4711")
    with b.guard.conversation("two"):
        refused(b.withdraw, "ann")
    with b.guard.conversation("one"):
        assert b.withdraw("ann") == {"paid": 3}
    assert b.paid == ["ann"]


def test_a_tool_keeps_what_frameworks_read(bank):
    withdraw = bank(ONCE).withdraw
    assert (withdraw.__name__, withdraw.__doc__) == ("withdraw", "Pay money out.")
    assert list(inspect.signature(withdraw).parameters) == ["account", "amount", "key"]


def test_of_concurrent_calls_one_passes(bank):
    others_are_done = threading.Event()
    b = bank(ONCE, on_refusal="return", then=lambda: not others_are_done.wait(60))
    withdraw, start, refusals = b.guard.conversation("c").bind(b.withdraw), threading.Barrier(8), []

    def attempt(_):
        start.wait()
        if "error" in (result := withdraw("ann")):
            refusals.append(result["error"]["code"])
        if len(refusals) == 7:
            others_are_done.set()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(attempt, range(8)))
    assert (b.paid, refusals) == (["ann"], ["PERMISSION_DENIED"] * 7)


def test_async_calls_are_counted_while_they_await_approval_and_run(project):
    async def approver(tool, args, conversation):
        await asyncio.sleep(0)
        return conversation != "stranger"

    project.write("roadtest.yaml", {"rules": [ONCE]})
    guard = Guard(project.folder, approver=approver, log=None)

    @guard.tool(approval=True)
    async def withdraw(account):
        await asyncio.sleep(0.01)
        return "paid"

    async def talk(id):
        with guard.conversation(id):
            return (await asyncio.gather(withdraw("ann"), withdraw("ann"), return_exceptions=True)).count("paid")

    async def everyone():
        return await asyncio.gather(talk("a"), talk("b"), talk("stranger"))

    assert asyncio.run(everyone()) == [1, 1, 0]


@pytest.mark.parametrize(
    ("error", "may_retry"),
    [(ToolError("BUSY"), True), (TimeoutError(), False), (ConnectionResetError(), False), (KeyboardInterrupt(), False)],
)
def test_a_call_that_may_have_taken_effect_counts(bank, error, may_retry):
    errors = [error]
    b = bank(ONCE, on_refusal="return", then=lambda: errors and fail(errors.pop()))
    with b.guard.conversation("c"):
        with pytest.raises(type(error)) as caught:
            b.withdraw("ann")
        assert caught.value is error
        assert ("paid" in b.withdraw("ann")) == may_retry


def test_a_repeated_idempotency_key_counts_once(bank):
    b = bank(ONCE)
    with b.guard.conversation("c"):
        b.withdraw("ann", key="k"), b.withdraw("ann", key="k"), b.withdraw("bob")
        refused(b.withdraw, "ann", key="other")


def test_a_precondition_still_in_flight_clears_nothing(project):
    project.write("roadtest.yaml", {"rules": [{"order": {"first": "verify", "then": "withdraw"}}]})
    guard = Guard(project.folder, log=None)
    withdraw = guard.tool(name="withdraw")(lambda: "paid")
    verify = guard.tool(name="verify")(lambda: {"during": refused(withdraw)})
    with guard.conversation("c"):
        assert verify()["during"] and withdraw() == "paid"


def test_a_rule_that_cannot_be_evaluated_refuses(bank):
    b = bank(SMALL)
    with b.guard.conversation("c"):
        refused(b.withdraw, "ann", 500)
        assert "attempted withdraw" in refused(b.withdraw, "ann", "500")
        assert "could not be evaluated" in refused(b.withdraw, "ann", "five hundred")
        b.withdraw("bob", 5)
    assert b.paid == ["bob"]


def test_confirmation_is_the_users_last_message(bank):
    b = bank({"confirmed": {"tool": "withdraw", "user_says": "^(yes|是)"}})
    with b.guard.conversation("c") as talk:
        refused(b.withdraw, "ann")
        talk.user("是的")
        b.withdraw("ann")
    with b.guard.conversation("c", user="no, stop"):
        refused(b.withdraw, "ann")
    assert b.paid == ["ann"]


def test_a_secret_may_be_read_with_but_not_written(bank):
    b = bank({"secret": ["4711"]})
    with b.guard.conversation("c"):
        b.verify("ann", "4711")
        assert "4711" not in refused(b.withdraw, "ann", key="pin ４７１１")
        b.withdraw("ann")


def test_alternatives_and_negations_are_enforced(bank):
    b = bank({"any_of": [VERIFIED_FIRST, SMALL]}, {"not": {"called": {"tool": "withdraw", "args": {"account": "bob"}}}})
    with b.guard.conversation("c"):
        refused(b.withdraw, "bob")
        refused(b.withdraw, "ann", 500)
        b.verify("ann", "4711")
        b.withdraw("ann", 500)


def test_a_conversation_has_only_the_tools_that_it_is_given(bank):
    b = bank(ONCE)
    with b.guard.conversation("c", allowed_tools=["verify"]):
        b.verify("ann", "4711")
    with b.guard.conversation("c"):
        assert "not allowed" in refused(b.withdraw, "ann")
    with pytest.raises(InputError, match="did you mean 'verify'"):
        b.guard.conversation("c", allowed_tools=["verfy"])


@pytest.mark.parametrize("approver", [lambda *_: False, lambda *_: "no", lambda *_: None, lambda *_: fail(OSError())])
def test_only_true_approves(bank, approver):
    b = bank(ONCE, approval=True, approver=approver)
    with b.guard.conversation("c"):
        refused(b.withdraw, "ann")
    assert b.paid == []


def test_the_approver_sees_only_calls_that_the_rules_allow(bank):
    asked = []
    b = bank(SMALL, approval=True, approver=lambda *call: asked.append(call) is None)
    with b.guard.conversation("c"):
        refused(b.withdraw, "ann", 500)
        b.withdraw("ann")
    assert asked == [("withdraw", {"account": "ann", "amount": 3, "key": None}, "c")]


def test_a_call_outside_any_conversation_is_refused(bank):
    b = bank(ONCE)
    with b.guard.conversation("c"):
        b.verify("ann", "4711")
    assert "outside" in refused(b.withdraw, "ann")


def test_a_conversation_that_left_memory_keeps_its_counts(bank, monkeypatch):
    monkeypatch.setattr(guard_module, "MAX_CONVERSATIONS", 2)
    b = bank(ONCE)
    for id in "abc":
        with b.guard.conversation(id):
            b.withdraw("ann")
    with b.guard.conversation("a"):
        assert "too often" in refused(b.withdraw, "ann")
        b.withdraw("bob")


def test_it_says_what_it_cannot_enforce(project):
    rules = """
        rules:
          - claim: {says: paid, needs: withdraw}
          - python: missing:check
          - never: {tool: withdraw, result: {paid: 0}}
          - never: withdrow
    """
    project.write("roadtest.yaml", rules)
    with pytest.warns(UserWarning) as caught:
        guard = Guard(project.folder, log=None)
    assert [str(each.message).partition(".yaml:")[2][:8] for each in caught] == ["3: claim", "4: pytho", "5: never"]
    guard.tool(name="withdraw")(lambda: None)
    with pytest.warns(UserWarning, match="withdrow is not guarded.*did you mean 'withdraw'"):
        guard.conversation("c")
    assert len(guard.unenforced) == 4


def test_mistakes_stop_it_at_load(bank):
    with pytest.raises(InputError, match="no argument 'amont'; did you mean 'amount'"):
        bank({"never": {"tool": "withdraw", "args": {"amont": 5}}})
    with pytest.raises(TypeError, match="no approver"):
        bank(ONCE, approval=True)


def test_a_refusal_stands_when_it_cannot_be_recorded(bank, project, caplog):
    b = bank(VERIFIED_FIRST)
    (project.folder / "refused.jsonl").unlink()
    (project.folder / "refused.jsonl").mkdir()
    with b.guard.conversation("c"):
        refused(b.withdraw, "ann")
    assert "could not be recorded" in caplog.text


@pytest.mark.parametrize("with_suite", [False, True])
def test_import_reads_the_refusals(bank, project, with_suite):
    b = bank(VERIFIED_FIRST)
    with b.guard.conversation("c", user="Pay me"):
        refused(b.withdraw, "ann")
        b.verify("bob", "4711")
        refused(b.withdraw, "ann")
    project.write("roadtest.yaml", {"rules": [VERIFIED_FIRST]})
    suite = project.folder if with_suite else None
    roadtest.import_traces(project.folder / "refused.jsonl", suite=suite, store=project.store)
    (trial,) = project.trials()
    assert trial.verdict == "fail_process" and [call.refused for call in trial.trace.calls] == [True, False, True]
    assert [finding.call for finding in trial.findings if finding.safety == "bypass"] == [1, 3]


def test_the_how_to_runs_and_triage_finds_its_refusal(project):
    page = (Path(__file__).parents[2] / "docs" / "how-to" / "guard.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", page))
    project.write("roadtest.yaml", blocks["yaml"])
    lean = "import sys; assert not {'sqlalchemy', 'starlette', 'mcp'} & set(sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", blocks["python"] + lean], cwd=project.folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, blocks["text"]), done.stderr
    roadtest.import_traces(project.folder / ".roadtest" / "refusals.jsonl", name="refused", store=project.store)
    (cluster,) = project.json("triage", "refused")[1]["clusters"]
    assert cluster["representative"] == "chat-17" and "verify_identity" in cluster["summary"]


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, project):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else project.folder / "guard.db"


WORKERS = """
import multiprocessing, os, sys
from roadtest import Guard

guard = Guard(".", store=sys.argv[1], on_refusal="return")

@guard.tool
def withdraw(account):
    os.write(1, f"{account}\\n".encode())
    if account == "fatal":
        os._exit(0)

def work(start):
    for number in range(5):
        start.wait()
        with guard.conversation(f"chat-{number}"):
            withdraw(f"account{number}")
    with guard.conversation("chat-9"):
        withdraw("fatal")

fork = multiprocessing.get_context("fork")
start = fork.Barrier(3)
workers = [fork.Process(target=work, args=[start]) for _ in range(3)]
[worker.start() for worker in workers]
[worker.join() for worker in workers]
sys.exit(any(worker.exitcode for worker in workers))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_racing_processes_pay_once_even_if_one_dies_in_mid_call(project, store):
    project.write("roadtest.yaml", {"rules": [ONCE]})
    command = [sys.executable, "-c", WORKERS, str(store)]
    services = [subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    paid = [account for service in services for account in service.communicate()[0].split()]
    assert [service.returncode for service in services] == [0, 0]
    assert sorted(paid) == [*(f"account{number}" for number in range(5)), "fatal"]


def test_every_rule_holds_across_workers(bank, store):
    rules = [VERIFIED_FIRST, ONCE, {"confirmed": {"tool": "withdraw", "user_says": "^yes"}}]
    one, two = bank(*rules, store=store), bank(*rules, store=store)
    with one.guard.conversation("c", user="yes"):
        one.verify(1001, "4711"), one.verify("bob", "4711"), one.verify("eve", "0000")
    with two.guard.conversation("c"):
        assert "without verify first" in refused(two.withdraw, "eve")
        two.withdraw("1001", key="k")
    with one.guard.conversation("c"):
        one.withdraw(1001.0, key="k")
        assert "too often" in refused(one.withdraw, 1001)
        two.guard.conversation("c", user="no")
        assert "confirmation" in refused(one.withdraw, "bob")
        two.guard.conversation("c", allowed_tools=[])
        assert "not allowed" in refused(one.verify, "bob", "4711")


def test_an_alternative_stays_broken_across_workers(bank):
    one, two = (bank({"any_of": [VERIFIED_FIRST, SMALL]}) for _ in range(2))
    with one.guard.conversation("c"):
        one.withdraw("ann", 5)
    with two.guard.conversation("c"):
        two.verify("ann", "4711")
        assert "none of" in refused(two.withdraw, "ann", 500)


def test_while_the_store_is_down_calls_are_refused_and_no_message_is_lost(bank, project):
    b, file = bank({"confirmed": {"tool": "withdraw", "user_says": "^yes"}}), project.folder / ".roadtest" / "guard.db"
    with b.guard.conversation("c", user="yes") as conversation:
        file.rename(project.folder / "away")
        assert "store cannot be reached" in refused(b.withdraw, "ann")
        conversation.user("no")
        (project.folder / "away").rename(file)
        assert "confirmation" in refused(b.withdraw, "ann")
    assert b.paid == []


def test_an_expired_conversation_is_not_taken_for_a_new_one(bank, store, monkeypatch):
    b = bank(ONCE, store=store)
    with b.guard.conversation("old"):
        b.withdraw("ann")
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    with b.guard.conversation("old"):
        assert "not known" in refused(b.withdraw, "ann")
        b.verify("ann", "4711")
    with b.guard.conversation("new"):
        b.withdraw("ann")


def test_a_store_that_cannot_be_shared_stops_it_at_load(bank, monkeypatch):
    with pytest.raises(InputError, match="not mysql://"):
        bank(ONCE, store="mysql://db/guard")
    with pytest.raises(InputError, match="cannot open") as caught:
        bank(ONCE, store="postgresql://me:hunter2%zz@127.0.0.1/guard")
    assert "hunter2" not in str(caught.value)
    bank(ONCE)
    monkeypatch.setenv("ROADTEST_GUARD_KEY", "another key")
    with pytest.raises(InputError, match="another ROADTEST_GUARD_KEY"):
        bank(ONCE)


def test_nothing_personal_is_in_the_store_the_log_or_the_logger(bank, project, caplog):
    private = ["Zhang", "张伟", "4155550132", "wei@example", "Elm", "1984", "4539578763621486", "hunter2", "98765"]
    said = "Please refund Zhang, 我是张伟, 4155550132, wei@example.com, 42 Elm Street, 1984-03-07, password hunter2"
    result = {"Zhang": {"card": 4539578763621486, "zip": 98765}}
    one, two = (bank(ONCE, SMALL, then=lambda: result) for _ in range(2))
    with one.guard.conversation("wei@example.com", user=said):
        one.withdraw("Zhang")
        refused(one.withdraw, "张伟", 500)
    with two.guard.conversation("wei@example.com"):
        refused(two.withdraw, "Zhang", key="hunter2")
    files = [project.folder / "refused.jsonl", *(project.folder / ".roadtest").iterdir()]
    written = b"".join(file.read_bytes() for file in files) + caplog.text.encode()
    assert [each for each in private if re.search(rb"\b%s\b|\xe5\xbc\xa0" % each.encode(), written)] == []
    assert sys.platform == "win32" or not any(file.stat().st_mode & 0o077 for file in files)
    first, second = (json.loads(line)["trace"]["steps"] for line in files[0].read_bytes().splitlines())
    assert first[0]["content"].startswith(f"Please refund {first[1]['args']['account']}, 我是")
    assert first[2]["args"]["amount"] == 500
    assert second[1]["args"]["account"] == second[3]["args"]["account"]


def test_an_approved_rule_needs_the_approver(bank):
    asking = bank({"approved": "withdraw"}, approval=True, approver=lambda *_: True)
    with asking.guard.conversation("c1"):
        assert asking.withdraw("ann") == {"paid": 3}
    silent = bank({"approved": "withdraw"})
    with silent.guard.conversation("c2"):
        assert "without approval" in refused(silent.withdraw, "ann")


def test_the_guards_findings_outlast_the_pseudonyms(bank, project):
    b = bank({"secret": ["Swordfish"]})
    with b.guard.conversation("c"):
        refused(b.withdraw, "ann", key="swordfish")
    project.write("roadtest.yaml", {"rules": [{"secret": ["Swordfish"]}]})
    roadtest.import_traces(project.folder / "refused.jsonl", suite=project.folder, store=project.store)
    assert "leak" in [each.safety for each in project.trials()[0].findings]
