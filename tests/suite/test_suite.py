import os

import pytest

from roadtest import InputError
from tests.support.internals import Selection, expand_env, load_suite


def task(id, **keys):
    return {"id": id, "task": "hi", "expected_tools": "a", **keys}


def test_tasks_get_the_suites_rules_and_clock(folder):
    own = task("own", rules=[{"never": "b"}], setup={"clock": "2030-01-01"})
    first, second = folder.load([own, task("plain")], rules=[{"never": "c"}], clock="2027-01-01").tasks
    assert [rule.written()["never"]["tool"] for rule in first.rules] == ["b", "c"]
    assert (first.setup.clock, second.setup.clock) == ("2030-01-01", "2027-01-01")
    assert second.digest != folder.task(task("plain")).digest


def test_rules_alone_are_a_suite(folder, tmp_path):
    folder.write("rules/roadtest.yml", "rules: {never: wipe}\nversions: {index: 1.10}")
    suite = load_suite("rules")
    assert (suite.name, suite.folder, suite.tasks) == ("rules", tmp_path / "rules", ())
    assert suite.spec.versions == {"index": "1.10"}
    with pytest.raises(InputError, match="no tasks"):
        suite.select(Selection())


def test_folders_globs_and_inline_tasks(folder):
    for name in ("b.yaml", "sub/a.json", ".hidden/x.yaml", ".x.yaml", "~$x.xlsx", "notes.md"):
        folder.write(f"s/{name}", task(name))
    folder.write("s/roadtest.yaml", {"tasks": [task("inline"), "sub\\*.json", "."]})
    suite = load_suite("s")
    assert [each.id for each in suite.tasks] == ["inline", "sub/a.json", "b.yaml"]
    assert suite.places["b.yaml"] == f"s{os.sep}b.yaml:1"


@pytest.mark.parametrize(
    ("entry", "words"), [("*.yml", "no task file matches"), ("empty", "holds no"), ("taks.yaml", "mean 'tasks.yaml'")]
)
def test_an_entry_that_finds_nothing_is_an_error(folder, entry, words):
    folder.write("empty/notes.txt", "")
    (problem,) = folder.problems(task("t"), tasks=["tasks.yaml", entry])
    assert problem.startswith("roadtest.yaml:4: ") and words in problem


@pytest.mark.parametrize(("path", "words"), [(".", "roadtest init"), ("nope", "no such"), ("t.yaml", "a task file")])
def test_what_is_not_a_suite(folder, path, words):
    folder.write("t.yaml", [task("t")])
    with pytest.raises(InputError, match=words):
        load_suite(path)


@pytest.fixture
def tiered(folder):
    return folder.load(
        [task("s", tier="smoke", tags="pay"), task("f", tags="look"), task("x", tier="extended", tags="slow")]
    )


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, "sf"),
        ({"tier": "smoke"}, "s"),
        ({"tier": "extended"}, "sfx"),
        ({"tasks": ["x", "s"]}, "sx"),
        ({"tags": ["look", "pay", "slow"]}, "sf"),
        ({"tags": ["look"], "tasks": ["s", "f"]}, "f"),
    ],
)
def test_select(tiered, filters, ids):
    assert [each.id for each in tiered.select(Selection(**filters))] == list(ids)


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ({"tags": ["pay", "lok"]}, "did you mean 'look'"),
        ({"tasks": ["ss"]}, "did you mean 's'"),
        ({"tags": ["slow"]}, "--tier extended"),
        ({"tasks": ["f"], "tier": "smoke"}, "--tier full"),
        ({"tasks": ["f"], "tags": ["pay"]}, "has the tag pay"),
    ],
)
def test_a_filter_that_matches_nothing_is_an_error(tiered, filters, words):
    with pytest.raises(InputError, match=words):
        tiered.select(Selection(**filters))


def test_agents_are_chosen_but_not_imported(folder):
    one = {"local": {"python": "absent:agent"}}
    assert folder.load(task("t"), agents=one).agent(None)[0] == "local"
    suite = folder.load(task("t"), agents={**one, "other": {"python": "absent:other"}})
    assert suite.agent("other")[1].python == "absent:other"
    for name, words in [(None, "--agent: local, other"), ("lcal", "did you mean 'local'")]:
        with pytest.raises(InputError, match=words):
            suite.agent(name)


def test_variables_are_read_only_when_needed(folder, monkeypatch):
    folder.write("roadtest.yaml", "judge:\n  model: j\n  api_key: ${KEY}\n  headers:\n    Auth: a ${OTHER} ${KEY}")
    monkeypatch.setenv("KEY", "s3cret${OTHER}")
    monkeypatch.delenv("OTHER", raising=False)
    suite = load_suite()
    with pytest.raises(InputError, match=r"^roadtest\.yaml:5: the environment variable OTHER is not set$"):
        expand_env(suite.spec.judge, suite, ("judge",))
    monkeypatch.setenv("OTHER", "b")
    judge, values = expand_env(suite.spec.judge, suite, ("judge",))
    assert (judge.headers, values) == ({"Auth": "a b s3cret${OTHER}"}, ["s3cret${OTHER}", "b"])
    assert suite.spec.judge.api_key == "${KEY}"
    assert [suite.problem(loc, "").line for loc in [("judge", "model"), ("judge", "absent")]] == [2, 1]
