import pytest
from jsonschema import Draft202012Validator

from tests.support.internals import json_schema

SHORT = {"task_id": 1, "task": "hi", "expected_tools": "a, b", "expected_output": {"contains": ["x"]}}
FULL = {
    "id": "t",
    "user_utterances": ["hi"],
    "user": {"replies": [{"when": "email", "say": "li@example.com"}]},
    "setup": {"faults": [{"tool": "a", "call": 1, "error": "TIMEOUT", "when": "after"}]},
    "success_criteria": ["It is polite.", {"not": "It is rude."}, {"same_state_as": "reference"}],
    "rules": [{"order": {"first": "a", "then": {"tool": "b", "args": {"n": 1}}}, "safety": "bypass"}],
    "reference": {"calls": [{"tool": "a"}]},
    "must_pass": 0.8,
}
SUITE = {"agents": {"a": {"python": "m:f"}}, "judge": {"model": "j"}, "rules": [{"never": "a"}], "tasks": [FULL]}


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


@pytest.mark.parametrize("tasks", [SHORT, FULL, [SHORT, FULL], {**SHORT, "setup": "a note", "$schema": "s.json"}])
def test_task_files_that_load_fit(validator, folder, tasks):
    validator.validate(tasks)
    assert folder.load(tasks, judge={"model": "j"}).tasks


@pytest.mark.parametrize("suite", [SUITE, {"tasks": "tasks/"}, {"rules": [{"never": "a"}]}, {"tasks": ["a", SHORT]}])
def test_suites_fit(validator, suite):
    assert list(validator.iter_errors(suite)) == []


@pytest.mark.parametrize(
    "document",
    [
        {**FULL, "forbiden_tools": []},
        {**FULL, "tier": "smok"},
        {**FULL, "rules": [{"nevr": "a"}]},
        [{"id": "t"}],
        {"task": "hi"},
        {**SUITE, "repeats": 0},
        {**SUITE, "agents": {"a": {"pyton": "m:f"}}},
        {"tasks": [{**SHORT, "max_steps": "many"}]},
        "text",
    ],
)
def test_mistakes_do_not_fit(validator, document):
    assert not validator.is_valid(document)


def test_keys_have_help():
    task = json_schema()["$defs"]["Task"]["properties"]
    assert all(task[key]["description"] for key in ("success_criteria", "max_steps", "expected_tools", "setup"))
