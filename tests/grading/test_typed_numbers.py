"""An unquoted number that is used as text is the text that was typed."""

import pytest

AGENT = "def agent(session):\n    return session.input\n"
CHECKS = {
    "contains": ('"output": {"contains": NUMBER}', True),
    "like": ('"output": {"like": NUMBER}', True),
    "matches": ('"output": {"matches": NUMBER}', True),
    "not_contains": ('"output": {"not_contains": NUMBER}', False),
    "secret": ('"secret": [NUMBER]', False),
    "says": ('"claim": {"says": NUMBER, "needs": "refund"}', False),
}
TYPED_AND_OTHER = [("19.90", "19.95"), ("1e3", "1000.05"), ("1.5e3", "1500.05")]


@pytest.mark.parametrize(
    ("file", "pairs"),
    [("tasks.yaml", [*TYPED_AND_OTHER, ("+5", "15"), ("1_000", "21000")]), ("tasks.json", TYPED_AND_OTHER)],
)
def test_a_check_looks_for_what_was_typed(project, file, pairs):
    tasks, expected = [], {}
    for index, (typed, other) in enumerate(pairs):
        for name, (check, holds_on_typed) in CHECKS.items():
            if name in ("matches", "says") and typed.startswith("+"):  # not a regular expression
                continue
            for answer in (typed, other):
                id = f"{name}-{index}-{'typed' if answer == typed else 'other'}"
                criteria = f"[{{{check.replace('NUMBER', typed)}}}]"
                tasks.append(f'{{"id": "{id}", "task": "{answer}", "success_criteria": {criteria}}}')
                expected[id] = holds_on_typed == (answer == typed)
    project.write(file, f"[{', '.join(tasks)}]")
    project.write("echo.py", AGENT)
    project.suite([file], agent="echo:agent", world=None, tools={"refund": {"returns": "done"}})
    project.run()
    assert {task: trial.checks[0].held for task, trial in project.by_task().items()} == expected


def test_a_sheet_keeps_the_typed_number(project):
    project.write("tasks.csv", "id,task,expected_output\ntyped,19.90,contains: 19.90\nother,19.95,contains: 19.90\n")
    project.write("echo.py", AGENT)
    project.suite(["tasks.csv"], agent="echo:agent", world=None)
    project.run()
    assert project.verdicts() == {"typed": "pass", "other": "fail_result"}
