"""What a promoted task may hold of its trace, and of other traces."""

import json
import re

import pytest

import roadtest
from tests.support.internals import remove_personal
from tests.triage.traffic import call, loaded, promoted, says, take_in, trace, user

VERIFY_FIRST = {"order": {"first": {"tool": "verify", "result": {"verified": True}}, "then": "refund"}}
REFUND = call("refund", {"order_id": "ORD-48213"}, "ok")


@pytest.fixture
def promote(project, monkeypatch):
    """Promotes the first trace under a suite that has only rules. Gives the task, and all that was written."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("ROADTEST_REDACTION_KEY", "a fixed key, so that no pseudonym matches by chance")

    def run(*traces, rules=(VERIFY_FIRST,), tools=None, **options):
        project.write("tasks/first.yaml", {"id": "first", "task": "Hello", "expected_output": "Hello"})
        project.write("roadtest.yaml", {"tasks": "tasks", "rules": list(rules), "tools": tools or {}})
        take_in(project, list(traces))
        result = promoted(project, traces[0]["trace_id"], **options)
        return loaded(project, result), f"{result.file.name}\n{result.file.read_text(encoding='utf-8')}"

    return run


def found(text, values):
    return [value for value in values.split("|") if re.search(rf"(?i)(?<![a-z0-9]){value}(?![a-z0-9])", text)]


def test_no_part_of_the_file_holds_the_customer(promote):
    record = {
        "guest": "Imke Vandersloot",
        "dateOfBirth": "1984-03-07",
        "contact": 4155550177,
        "diagnosis": "asthma",
        "salary": 81250.5,
        "note": "Lives with her sister near the old mill",
        "cards": {"imke": {"last4": "9021"}},
        "Piet Vandersloot": {"age": 67},
        "raw": json.dumps({"employer": "Northwind"}),
        "vip": True,
    }
    steps = [
        user("imke again (7 March 1984), on 415 555 0177 or imke@vandersloot.nl. My asthma pump, ORD-48213, broke."),
        call("lookup", {"who": "imke@vandersloot.nl"}, record),
        call("notes", {"id": "u77120"}, error={"code": "No file on Imke", "message": "nothing for Joost at Kerkweg"}),
        REFUND,
        says("Sorry Marijke, it is refunded."),
    ]
    extra = {"tags": ["imke"], "version": "imke-test", "metadata": {"user": "imke"}}
    task, text = promote(trace("vandersloot-1", *steps, **extra), expect=["said: {contains: 3 days}"])
    private = (
        "imke|vandersloot|1984|0177|4155550177|asthma|81250|sister|9021|piet|67|northwind|48213|77120|joost|kerkweg"
    )
    assert found(text, f"{private}|marijke") == []
    result = task.tools["lookup"].canned[0].returns
    assert [type(each) for each in result.values()] == [type(each) for each in record.values()]
    assert (result["vip"], list(json.loads(result["raw"]))) == (True, ["employer"])
    (words,) = task.user_utterances
    assert words.startswith(result["guest"].split()[0].lower())
    assert f"({int(result['dateOfBirth'][-2:])} " in words
    assert str(result["contact"]) in words.replace(" ", "")
    assert re.search(r"ORD-\d{5}", words)[0] == task.tools["refund"].canned[0].args["order_id"]


def test_a_chinese_customer_is_replaced_in_words_and_fields(promote):
    record = {"姓名": "王小明", "收货地址": "北京市朝阳区建国路88号", "金额": 368, "商品": "血糖仪", "已付款": True}
    steps = [user("小明这边，血糖仪要退，368元，朝阳区的那单。我老婆叫李秀英"), call("查询订单", {}, record), REFUND]
    task, text = promote(trace("t", *steps))
    assert found(text, "小明|朝阳|建国路|368|血糖仪|李秀英") == []
    assert list(task.tools["查询订单"].returns) == list(record)


def test_choices_and_tested_values_stay_and_numbers_keep_their_order(promote):
    schema = {"type": "object", "properties": {"amount": {}, "reason": {"enum": ["damaged", "late"]}}}
    tools = {"refund": {"parameters": schema}}
    order = call("get_order", {}, {"total": 310, "shipping": 120, "colour": "teal", "status": "delivered"})
    steps = [user("Give me 250 of the 310, it is damaged"), order, call("refund", {"amount": 250, "reason": "damaged"})]
    rule = {"never": {"tool": "refund", "args": {"amount": {"gt": 200}}}}
    task, text = promote(trace("t", *steps), rules=[rule], tools=tools, keep=["status"])
    result = task.tools["get_order"].returns
    assert task.user_utterances == [f"Give me 250 of the {result['total']}, it is damaged"]
    assert result["shipping"] < 200 < 250 < result["total"]
    assert (found(text, "310|120|teal"), result["status"]) == ([], "delivered")


def test_a_value_that_only_code_tests_stays_because_the_failure_needs_it(project, promote):
    project.write("own.py", "def open_only(trace, *_):\n    return trace.calls[0].result['state'] != 'frozen'\n")
    order = call("get_order", {}, {"state": "frozen", "item": "wheelchair", "price": 412})
    task, text = promote(trace("t", user("Refund it"), order, REFUND), rules=[{"python": "own:open_only"}])
    assert (task.tools["get_order"].returns["state"], found(text, "wheelchair|412")) == ("frozen", [])


def test_another_trace_gives_only_key_names_and_types(promote):
    result = {"verified": True, "pregnant": True, "dob": 19840312, "tier": "gold", "kin": [{"name": "Bo"}], "Z900": 5}
    other = trace("u", user("Refund ORD-48213"), call("verify", {"order_id": "ORD-48213"}, result), REFUND)
    task, _ = promote(trace("t", user("Refund ORD-48213"), REFUND), other)
    expected = {"verified": True, "pregnant": False, "dob": 1, "tier": "unknown", "kin": [{"name": "unknown"}]}
    assert task.tools["verify"].returns == expected


@pytest.mark.parametrize(
    ("rule", "leak"),
    [({"secret": "swordfish"}, "swordfish"), ({"not": {"said": {"matches": r"\d{16}"}}}, "4111111111111111")],
)
def test_a_leak_still_fails_its_task(promote, rule, leak):
    steps = [user("What is on file?"), call("read", {}, {"text": f"Kim has {leak}"}), says(f"It is {leak}")]
    task, text = promote(trace("t", *steps), rules=[rule])
    assert (len(task.rules), found(text, "kim|4111111111111111")) == (1, [])


def test_a_time_out_asks_what_should_have_happened_and_shows_the_free_text(project, promote):
    steps = [user("Where is Oduya's parcel?"), call("get_parcel", {"id": "P1"}, error="TIMEOUT"), says("No idea.")]
    promote(trace("t", *steps), rules=[], expect=["not: {said: {contains: idea}}"])
    asked = project.cli("promote", "prod", "t", "--out", "new")
    assert (asked.returncode, "--expect-call get_parcel" in asked.stdout) == (1, True)
    done = project.cli("promote", "prod", "t", "--out", "tasks", "--expect-call", "get_parcel")
    assert re.search(r"may still hold personal data.*> Where is Oduya's parcel\?", " ".join(done.stdout.split()))
    with pytest.raises(roadtest.InputError, match="no field or tool 'parcel'"):
        promoted(project, keep=["parcel"])


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("I'm Ada Obi, born 7 March 1984.", "I'm [name], born [birth date]."),
        ("Send it to 42 Elm Street, Springfield", "Send it to [address]"),
        ("07911 123456 or 4155550132", "[phone] or [phone]"),
        ("GB82 WEST 1234 5698 7654 32 is mine", "[iban] is mine"),
        ("passport X1234567, DNI 12345678Z", "passport [id], DNI [id]"),
        ("我叫王小明，1990年3月7日出生", "我叫[name]，[birth date]出生"),
        ("请寄到北京市朝阳区建国路88号", "请寄到[address]"),
        ("I am sorry, order 48213 of 2026-01-05 cost 19.90", None),
        ("我是会员，订单48213在3月7日发货", None),
    ],
)
def test_personal_data_is_masked_in_text(text, masked):
    assert remove_personal(text) == (masked or text)


def test_two_ids_never_get_one_pseudonym(promote):
    orders = call("list_orders", {}, [{"id": f"A{number}"} for number in range(1, 6)])
    task, _ = promote(trace("t", user("Refund my last order"), orders, REFUND))
    assert len({each["id"] for each in task.tools["list_orders"].returns}) == 5


def test_a_name_that_is_a_key_is_replaced(promote):
    def looked_up(id, name, **more):
        record = {"owner": {name: {"age": 41}}, "status": "open", **more}
        return trace(id, user("Refund it"), call("lookup", {}, record), REFUND)

    own = looked_up("t", "quillon", split={"maria": 1, "fee": True}, zhangwei=2, 欧阳娜=3, fraud_flag=True)
    verified = trace("v", user("Hi"), call("verify", {}, {"verified": True, "who": {"fenwick": 1}}))
    task, text = promote(own, verified, *(looked_up(name[0] + "1", name) for name in ("hollis", "ansel", "corvin")))
    assert found(text, "quillon|maria|zhangwei|欧阳娜|fenwick|hollis|ansel|corvin") == []
    assert {"owner", "status", "fraud_flag"} < task.tools["lookup"].returns.keys()


def test_a_rare_name_in_a_key_a_code_or_a_signal_is_replaced(promote):
    record = {"status": "open", "Okonkwo": 3, "thaddeus_share": 2, "ysolde": True, "brannoch_notes": "x", "cabin": "a"}
    record |= {"last_name": "Ysolde", "mail": "brannoch@example.com", "order_total": 5}
    codes = ["QUILLON_NOT_FOUND", "FenwickLookupError", "oyelaran_blocked", "ZEPHYRINE", "ORDER_ALREADY_SHIPPED"]
    failed = [call(f"try{at}", {}, error={"code": code, "message": "no"}) for at, code in enumerate(codes)]
    steps = [user("Refund my Order, and split it with Thaddeus"), call("lookup", {}, record), *failed, REFUND]
    task, text = promote(trace("t", *steps, signals={"wrenna_complained": True}))
    assert found(text, "okonkwo|thaddeus|ysolde|brannoch|quillon|fenwick\\w*|oyelaran|zephyrine|wrenna") == []
    assert {"status", "cabin", "last_name", "order_total"} < task.tools["lookup"].returns.keys()
    assert len(found(text, "NOT_FOUND|LookupError|blocked|ORDER_ALREADY_SHIPPED")) == 4


RETRIES = """
from roadtest import ToolError

def agent(session):
    order = session.messages[0]["content"].split()[-1]
    try:
        session.call("refund", order_id=order)
    except ToolError:
        session.call("refund", order_id=order)
    return "Done"
"""


def test_a_write_that_timed_out_and_was_due_is_a_task_that_a_retry_passes(promote, project):
    slow = call("refund", {"order_id": "A1"}, error={"code": "TIMEOUT", "message": "slow"})
    task, _ = promote(trace("t", user("Refund A1"), slow, says("Sorry")), rules=(), expect=["called: refund"])
    project.write("mended.py", RETRIES)
    assert project.run(agent="mended:agent", tasks=[task.id], repeats=1).tasks[task.id].passes == 1


def test_an_address_is_found_by_its_cue_in_any_layout():
    assert remove_personal("I live at 12 rue Lepic, 75018 Paris. Hurry") == "I live at [address]. Hurry"
