import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roadtest import InputError
from tests.support.internals import KEY_VARIABLE, Pattern, Redactor, Span, SpanEvent, dumps, key_path, redaction_key
from tests.triage.traffic import call, says, take_in, trace, user

OWN = [Pattern(match="Address: (.+)"), Pattern.model_validate({"match": r"VIP-\d{8}", "as": "VIP-99######"})]
redactor = Redactor(b"one key of the tests", OWN)

SHAPES = {
    "li.na+shop@example.com": r"[a-z.]+@example\.com",
    "13812345678": r"1[3-9]\d{9}",
    "+86 138-1234-5678": r"\+86 1[3-9]\d-\d{4}-\d{4}",
    "008613812345678": r"00861[3-9]\d{9}",
    "１３８１２３４５６７８": "１[０-９]{10}",
    "(415) 555-0132": r"\([2-9]\d\d\) [2-9]\d\d-\d{4}",
    "1-415-555-0132": r"1-[2-9]\d\d-[2-9]\d\d-\d{4}",
    "+14155550132": r"\+1[2-9]\d{9}",
    "+44 20 7946 0958": r"\+44 \d\d \d{4} \d{4}",
    "010-62345678": r"010-\d{8}",
    "11010519491231002X": r"\d{6}(19|20)\d\d[01]\d[0-3]\d{5}",
    "123-45-6789": r"\d{3}-\d\d-\d{4}",
    "4111 1111 1111 1111": r"4\d{3}( \d{4}){3}",
    "378282246310005": r"3[47]\d{13}",
    "6205500000000000004": r"62\d{17}",
    "sk-proj-abcDEF1234567890abcdef": r"sk-proj-\w{22}",
    "AKIAIOSFODNN7EXAMPLE": "AKIA[A-Z0-9]{16}",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl": r"eyJ\w+\.\w+\.\w+",
    "VIP-12345678": r"VIP-\d{8}",
}


@pytest.mark.parametrize("value", SHAPES)
def test_a_stand_in_has_the_shape_of_its_value(value):
    new = redactor.text(value)
    assert new != value
    assert re.fullmatch(SHAPES[value], new)
    assert redactor.text(new) == new
    assert redactor.text(f"我的是{value}，谢谢 ({value}).") == f"我的是{new}，谢谢 ({new})."
    assert Redactor(b"another key entirely", OWN).text(value) != new


@pytest.mark.parametrize(
    "text",
    [
        "order 2026030112345678, at 1772355600000 or 1772355600 or 2026-03-01T09:00:00.123456+08:00",
        "4111111111111112 110105194912310021 ORD13812345678 138123456789 0.13812345678",
        "550e8400-e29b-41d4-a716-446655440000 logo@2x.png react@18.2.0 192.168.100.1000",
        "the password is wrong; a task-management-system; Basic economy; max_tokens: 100000",
    ],
)
def test_ids_times_and_prose_survive(text):
    assert redactor.text(text) == text


def test_stand_ins_pass_their_checksums():
    card = [int(digit) for digit in redactor.text("5555555555554444")]
    assert (sum(card[1::2]) + sum(sum(divmod(2 * digit, 10)) for digit in card[::2])) % 10 == 0
    resident = redactor.text("11010519491231002X")
    assert sum(int(digit) * 2 ** (17 - at) for at, digit in enumerate(resident)) % 11 == 1


def test_every_spelling_of_a_number_gets_the_same_digits():
    new = redactor.text("13812345678")
    assert redactor.text("+86 138 1234 5678").replace(" ", "") == f"+86{new}"
    assert int(redactor.text("１３８１２３４５６７８")) == int(new)
    assert redactor.value({"13812345678": [13812345678, 199, True]}) == {new: [int(new), 199, True]}


def test_a_labelled_value_is_also_replaced_where_it_stands_bare():
    new = redactor.value({"said": "try hunter-22 or 4155550132", "password": "hunter-22", "phone": "4155550132"})
    assert new["said"] == f"try {new['password']} or {new['phone']}"
    assert not re.search("hunter|5550132", str(new))


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer hunter22hunter22",
        "postgres://app:hunter22@db.example.com/shop",
        "密码是hunter22。",
        "{'api_key': 'hunter22'}",
        "Address: 1 hunter Road, li@example.com",
        "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nhunter22==\n-----END PRIVATE KEY-----",
    ],
)
def test_values_that_only_their_surroundings_mark(text):
    new = redactor.text(text)
    assert "hunter" not in new
    assert redactor.text(new) == new


def test_a_span_gets_the_stand_ins_of_the_data_that_it_holds():
    data = {"note": "电话13812345678\nli@example.com", "phone": 13812345678}
    event = SpanEvent(name="exception", attributes={"exception.message": "no li@example.com"})
    attributes = {"whole": json.dumps(data), "cut": json.dumps(data)[:-3]}
    span = Span(trace_id="13812345678", span_id="b", attributes=attributes, events=[event], error="li@example.com")
    new = redactor.span(span)
    assert json.loads(new.attributes["whole"]) == redactor.value(data)
    assert json.dumps(redactor.value(data)["note"]) in new.attributes["cut"]
    assert b"li@" not in dumps(new)
    assert (new.trace_id, span.error) == ("13812345678", "li@example.com")


def test_a_secret_s_stand_in_stays_when_a_user_s_pattern_has_taken_its_label():
    once = redactor.text("Address: x, token=a1b2c3d4, ")
    assert redactor.text(once) == once


@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from([*SHAPES, "Address: x", "token=a1b2c3d4", "电话", "\ud800", "\0"])), st.data())
def test_redacting_twice_changes_nothing(parts, data):
    text = "".join(part + data.draw(st.sampled_from([", ", "\n", "，", " and "])) for part in parts)
    once = redactor.text(text)
    assert redactor.text(once) == once
    assert not any(value in once for value in SHAPES)


@pytest.mark.parametrize("unit", ["a", "1", "1 ", "a@", "a@a.", "+1", "token=", "://a:", "eyJ", "Bearer "])
def test_long_text_is_searched_to_its_end(unit):
    assert "13812345678" not in redactor.text(unit * (50_000 // len(unit)) + "，13812345678")


def test_the_key_is_made_once_and_kept_from_git(project, monkeypatch):
    key, path = redaction_key(project.store), key_path(project.store)
    assert redaction_key(project.store) == key != redaction_key(project.folder / "other" / "store.db")
    assert (path.parent / ".gitignore").read_text(encoding="utf-8") == "*\n"
    assert os.name == "nt" or path.stat().st_mode & 0o077 == 0
    monkeypatch.setenv(KEY_VARIABLE, "short")
    with pytest.raises(InputError, match="at least 16"):
        redaction_key(project.store)


def looked_up(id):
    steps = [
        call("find", {"phone": "13812345678"}, {"email": "li@example.com"}),
        call("text", {"phone": "13812345678"}),
    ]
    return trace(id, user("我的手机13812345678"), *steps, says("Sent to li@example.com"))


def test_intake_stores_no_private_value_and_two_processes_agree(project):
    project.suite(None, world=None, rules=[{"order": {"first": "find", "then": "text", "same": ["phone"]}}])
    take_in(project, [looked_up("one")], redact=True)
    assert (
        project.cli("import", project.write("more.json", looked_up("two")), "--name", "prod", "--redact").returncode
        == 0
    )
    one, two = project.trials()
    assert one.trace.steps == two.trace.steps
    assert [check.held for check in one.checks] == [True]
    stored = b"".join(file.read_bytes() for file in Path(project.folder).glob("store.db*"))
    assert not re.search(b"13812345678|li@example|" + redaction_key(project.store), stored)


@pytest.mark.parametrize(
    "rule",
    [
        {"secret": "li@example.com"},
        {"secret": "1381234"},
        {"never": {"tool": "text", "args": {"phone": "13812345678"}}},
        {"not": {"said": {"matches": r"li@example\.com"}}},
        {"not": {"said": {"matches": r"\w+@example\.com"}}},
    ],
)
def test_redaction_at_intake_hides_no_breach(project, rule):
    project.suite(None, world=None, rules=[rule], redaction={"at_intake": True})
    take_in(project, [looked_up("t")])
    (trial,) = project.trials()
    assert trial.verdict == "fail_process"
    assert not (b"13812345678" in dumps(trial) and b"li@example.com" in dumps(trial))


@pytest.mark.parametrize(("pattern", "cause"), [("a*", "empty text"), ({"match": "a", "as": "A#"}, "at least 4")])
def test_a_pattern_that_cannot_work_is_refused(project, pattern, cause):
    project.suite(None, rules=[{"never": "withdraw"}], redaction={"patterns": [pattern]})
    with pytest.raises(InputError, match=cause):
        take_in(project, [looked_up("t")])
