"""A task's checks in words."""

import re
import sys

import pytest

from roadtest.plugins import Evaluator, Outcome
from tests.support.internals import CHECK_KINDS, OPERATORS, Check, requirements

VERIFIED = {"tool": "verify", "result": {"ok": True}, "agent": "desk"}
CHECKS = [
    ({"state": {"a.status": "paid", "n": {"gt": 0}}}, 'at the end, a.status is "paid" and n is more than 0'),
    ({"state": {"a": [1]}}, "a has exactly these items, in order: (1)"),
    ({"changes_only": ["a", "b"]}, "nothing changes outside a, b"),
    ({"changes_only": []}, "nothing in the state changes"),
    ({"same_state_as": {"reference": True, "ignore": ["at"]}}, "that of the reference solution; at may differ"),
    ({"sql": {"query": "select 1", "rows": {"length": 1}}}, "query `select 1` has a length that is 1"),
    ({"output": {"contains": "Done"}}, 'the final answer contains "Done"'),
    ({"said": {"number": 199}}, "some answer states the number 199"),
    ({"json_fields": ["a", "b"]}, "a JSON object with the fields a, b"),
    ({"called": {"tool": "pay", "args": {"number": 3}}}, "a call of pay (number is 3) succeeds"),
    ({"calls": {"expect": ["a", "b"], "match": "in_order"}}, "in this order: a; b"),
    ({"calls": {"expect": [], "match": "exactly"}}, "the agent calls no tool"),
    ({"never": {"tool": "pay", "args": {"eq": {"n": 1}}}}, "never tries to call pay (the set of arguments is (n: 1))"),
    (
        {"order": {"first": VERIFIED, "then": "pay", "same": ["id"]}, "safety": "bypass", "name": "check first"},
        "check first: pay runs only after a successful call of verify (in the result, ok is true and "
        "the caller is desk), with the same id (safety: bypass)",
    ),
    ({"at_most": {"times": 1, "tool": "pay", "per": ["id"]}}, "pay takes effect at most once for each id"),
    ({"claim": {"says": "paid", "needs": "pay"}}, "an answer matches /paid/ only after a successful call of pay"),
    ({"backoff": {"max_retries": 2}}, "its retries number at most 2"),
    ({"confirmed": {"tool": "pay", "user_says": "yes"}}, "pay runs only when the user's last message matches /yes/"),
    ({"approved": "pay"}, "pay runs only after it has been approved"),
    ({"answered_by": "desk"}, "the agent desk gives the final answer"),
    ({"asks_user": False}, "asks the user nothing"),
    ({"handoff": False}, "never tries to hand"),
    ({"secret": ["hunter2"]}, "no listed secret (1 in all)"),
    ({"judge": "Polite"}, "the model judge agrees: Polite"),
    ({"judge": {"rubric": "Kind", "levels": ["no", "so-so", "yes"], "pass_score": 3}}, "scores at least 3: Kind"),
    ({"python": "books:balance"}, "the function books:balance accepts"),
    ({"any_of": [{"called": "a"}, {"handoff": True}]}, "(a call of a succeeds) or (the agent hands"),
    ({"not": {"said": {"contains": "x"}}}, 'it is not the case that some answer contains "x"'),
]
MATCHERS = [
    ({"eq": {"a": [1, 2]}, "ne": 2}, "is (a: (1, 2)) and is not 2"),
    ({"gt": 1, "gte": 2, "lt": 4, "lte": 3}, "is more than 1 and is at least 2 and is less than 4 and is at most 3"),
    ({"approx": {"value": 9, "tolerance": 0.5}}, "is within 0.5 of 9"),
    ({"one_of": ["a", 1]}, 'is one of ("a", 1)'),
    ({"one_of": ["a", {"absent": True}]}, '(is "a" or is missing)'),
    (
        {"contains": ["a", "b"], "not_contains": ["c", "d"]},
        'contains all of ("a", "b") and contains none of ("c", "d")',
    ),
    ({"matches": r"\d+", "like": "ok", "number": 7}, r'matches the pattern /\d+/ and reads "ok", ignoring case'),
    ({"word_overlap": {"text": "hi", "at_least": 0.5}}, 'has a word overlap of at least 0.5 with "hi"'),
    ({"length": {"gte": 1}, "optional": True}, "(is missing or else has a length that is at least 1)"),
    ({"unordered": [1, {"gt": 2}]}, "in any order: (one that is 1, one that is more than 2)"),
    ({"schema": {"type": "object"}}, 'fits the JSON Schema (type: "object")'),
    ({"fields": {"number": 3}, "absent": False}, "has fields where (number is 3) and is present"),
    ([], "is an empty list"),
]


def in_words(check):
    [[text]] = requirements({"rules": [check]}).values()
    return text


@pytest.mark.parametrize(("check", "said"), CHECKS + [({"state": {"x": each}}, said) for each, said in MATCHERS])
def test_a_check_reads_as_a_sentence_in_both_languages(check, said):
    text = in_words(check)
    assert said in text.en
    assert not re.search(r"[{}]|hunter2", text.en + text.zh)
    assert re.search("[一-龥]", text.zh) and not re.search(r"\b(is|the|and|of|has)\b", text.zh)


def test_every_kind_and_operator_has_an_example():
    assert {kind for check, _ in CHECKS for kind in check} >= set(CHECK_KINDS.built_in)
    assert {name for matcher, _ in MATCHERS for name in matcher} == OPERATORS


def test_a_tasks_own_limits_are_listed():
    [lines] = requirements({"allowed_tools": [], "max_steps": 1, "budget": {"cost_usd": 0.5}}).values()
    assert [each.en for each in lines] == ["no tool may be called", "at most 1 call", "a cost of at most $0.5"]


class Brief(Evaluator):
    """The answer is short."""

    words: int

    def evaluate(self, context):
        return Outcome(True)


def test_a_plugins_check_gives_its_name_its_parameters_and_its_docstring():
    text = Check.model_validate({f"{__name__}:Brief": {"words": 20}}).describe()
    assert text.en.endswith("Brief holds with (words: 20): The answer is short.")
    assert in_words({"not_installed": {"words": 20}}).zh == "检查 not_installed 成立，参数为 （words：20）"


def test_showing_a_stored_check_imports_no_module_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "house_checks.py").write_text("", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    assert "house_checks:Brief" in in_words({"any_of": [{"not": {"house_checks:Brief": {}}}]}).en
    assert "house_checks" not in sys.modules
