import re

import pytest

from roadtest import InputError
from tests.support.internals import load_suite

HEAD = "id: t\nuser_utterances: [hi]\nsuccess_criteria: [{called: get_order}]\n"
SHOP = {"world": "store:world"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("forbiden_tools: [refund]", "unknown key 'forbiden_tools'; did you mean 'forbidden_tools'?"),
        ("id: again", "duplicate key 'id'; it is first given on line 1"),
        ("task_id: again", "duplicate"),
        ("max_steps: many", '`max_steps` must be a whole number, not "many"'),
        ("max_steps: -1", "`max_steps` must be at least 0"),
        ("must_pass: 3", "`must_pass` must be at most 1"),
        ("must_pass: maybe", "`must_pass` must be true, false, or a number"),
        ("tier: smok", "did you mean 'smoke'?"),
        ("intent: true", "put it in quotes"),
        ("difficulty: hard", "go under `metadata`"),
        ("faults: []", "it belongs under `setup`"),
        ("rules: [{at_most: {times: 1, tool: refund, safety: duplicate}}]", "beside `at_most`: indent it less"),
        ("rules: [{state: {orders: {}, safety: bypass}}]", "indent it less"),
        ("metadata: {forbidden_tools: [refund]}", "part of `metadata`"),
        ("setup: {state: {faults: [{tool: refund, error: TIMEOUT}]}}", "indent it less"),
        ("rules: [{nevr: refund}]", "did you mean 'never'?"),
        ("rules: [{at_most: {tool: refund}}]", "`at_most` needs `times`"),
        ("rules: [{at_most: {tims: 1, tool: refund}}]", "did you mean 'times'?"),
        ("rules: [{never: refund, called: refund}]", "one kind"),
        ("rules: [{never: }]", "nothing to check"),
        ("rules: [{never: true}]", "`never` must be"),
        ("rules: [never：refund]", "write `never: ...`"),
        ("rules: [{claim: {says: '(', needs: refund}}]", "not a regular expression"),
        ("user: {replies: [{when: x, say: Yes, go on}]}", "holds a comma"),
        ("setup: {clock: tomorrow}", "not a time"),
        ("intent: !include other.yaml", "!include is not supported"),
        # Names of tools and arguments
        ("forbidden_tools: [refnud]", "unknown tool 'refnud' in `forbidden_tools`; did you mean 'refund'?"),
        ("allowed_tools: get_order、refnud", "did you mean 'refund'?"),
        ("available_tools: [get_order, refnud]", "did you mean 'refund'?"),
        ("expected_tools: [refnud]", "in `expected_tools`; did you mean 'refund'?"),
        ("rules: [{never: {tool: refund, args: {ammount: 1}}}]", "did you mean 'amount'?"),
        ("rules: [{never: {tool: refund, args: {eq: {ammount: 1}}}}]", "did you mean 'amount'?"),
        ("rules: [{not: {any_of: [{called: refnud}]}}]", "did you mean 'refund'?"),
        ("rules: [{calls: {expect: [refund, refnud]}}]", "did you mean 'refund'?"),
        ("rules: [{order: {first: get_order, then: refund, same: [amount]}}]", "'get_order' has no argument 'amount'"),
        ("rules: [{at_most: {times: 1, tool: refund, per: order}}]", "did you mean 'order_id'?"),
        ("rules: [{claim: {says: done, needs: refnud}}]", "did you mean 'refund'?"),
        ("rules: [{confirmed: {tool: refnud, user_says: yes}}]", "did you mean 'refund'?"),
        ("setup: {faults: [{tool: refnud, error: TIMEOUT}]}", "did you mean 'refund'?"),
        ("reference: {calls: [{tool: refund, args: {ammount: 1}}]}", "did you mean 'amount'?"),
        # What could never work, or never fail
        ("rules: [{state: {}}]", "checks nothing"),
        ("rules: [{secret: []}]", "checks nothing"),
        ("rules: [{secret: ['']}]", "blank"),
        ("rules: [{any_of: []}]", "checks nothing"),
        ("rules: [{calls: {expect: []}}]", "match: exactly"),
        ("rules: [{confirmed: {tool: refund, user_says: 'yes|'}}]", "never fail"),
        ("rules: [{never: {tool: refund, result: }}]", "{eq: null}"),
        ("rules: [{same_state_as: reference}]", "needs the task's `reference`"),
        ("rules: [{not: {output: 199}}]", "{number: 199}"),
        ("rules: [{never: web_search}]", "declared under `tools:`"),
        ("rules: [The reply is polite.]", "such as `state: {"),
        ("rules: [{python: 'store:is_fien'}]", "did you mean 'is_fine'?"),
        ("rules: [{output: {contain: x}}]", "did you mean 'contains'?"),
        ("rules: [{state: {'lenght(refunds)': 1}}]", "did you mean 'length'?"),
        ("rules: [{changes_only: ['length(refunds)']}]", "must name a place"),
        ("expected_output: {}", "`expected_output` checks nothing"),
        ("intent: Refund order #123 today", "starts a comment"),
        ("quality: [at most 3 steps]", "use `max_steps`"),
    ],
)
def test_a_mistake_is_one_problem_with_its_line_and_cause(folder, line, words):
    (problem,) = folder.problems(f"{HEAD}{line}\n", **SHOP)
    assert problem.startswith("tasks.yaml:4: ")
    assert words in problem


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rules: [{state: {ordrs.A1: {absent: true}}}]", "did you mean 'orders'?"),
        ("rules: [{not: {state: {ordrs.A1.status: lost}}}]", "did you mean 'orders'?"),
        ("tags: [payments, Payments.]", "two tags"),
        ("setup: a test account", "sets nothing up"),
        ("rules: [{handoff: false}]", "handoff=True"),
        ("rules: [{output: 199}]", "{number: 199}"),
        ("setup: {state: {clock: 5}}", "part of `state`"),
        ("forbidden_tools: get_order", "cannot pass"),
        ("rules: [未调用 forbidden_tools]", "checks nothing"),
    ],
)
def test_what_is_only_suspect_draws_a_warning(folder, line, words):
    (warning,) = folder.load(f"{HEAD}{line}\n", **SHOP).warnings
    assert warning.file == "tasks.yaml" and warning.line in (3, 4)
    assert words in warning.message


def test_state_without_a_world_is_a_warning(folder):
    suite = folder.load(f"{HEAD}rules: [{{state: {{a: 1}}}}]\nsetup: {{state: {{a: 2}}}}")
    assert [warning.line for warning in suite.warnings] == [4, 5]


def test_a_key_that_the_setup_adds_is_not_suspect(folder):
    text = f"{HEAD}setup: {{state: {{vip: {{}}}}}}\nrules: [{{state: {{vip.x: {{absent: true}}}}}}]"
    assert folder.load(text, **SHOP).warnings == ()


def test_a_tool_that_is_allowed_and_forbidden_is_forbidden(folder):
    suite = folder.load(f"{HEAD}allowed_tools: [refund, get_order]\nforbidden_tools: [refund]")
    assert str(suite.warnings[0]).startswith("tasks.yaml:5: 'refund' is in both")
    assert not suite.tasks[0].permits("refund")


def test_a_task_needs_something_that_can_fail(folder):
    bare = {"id": "t", "task": "hi", "milestones": [{"called": "refund"}], "expected_tools": []}
    assert "no success criterion or rule" in folder.problems(bare)[0]
    assert folder.task(bare, rules=[{"never": "refund"}]).rules
    assert folder.task({**bare, "forbidden_tools": "refund"}).forbidden_tools


def test_every_mistake_in_every_file_is_listed_at_once(folder):
    folder.write(
        "roadtest.yaml",
        """\
        world: store:world
        tasks: [tasks, missing.yaml]
        agents:
          a: {pyton: "x:y"}
          b: {python: "x:y", input_only: 7}
        rules:
          - never: refnud
        gates:
          margin: 7
          thresholds:
            - {metric: pas_rate, min: 1}
        """,
    )
    folder.write(
        "tasks/a.yaml",
        """\
        - task_id: one
          task: hi
          max_steps: many
          success_criteria:
            - 步骤数 ≤ 12
            - at_most: {times: lots, tool: refund}
            - called:
                tool: refund
                args:
                  ammount: 1
          expected_tools:
            - refund
            - get_ordr
        - task_id: two
        """,
    )
    folder.write("tasks/b.json", '[\n{"id": "one", "task": "hi",\n "weight": 0,\n "tier": "full", "tier": "smoke"}]')
    folder.write("tasks/c.yaml", "id: [unclosed\n")

    def metrics(spec):
        return [(("gates", "thresholds", 0, "metric"), f"no metric {spec.gates.thresholds[0].metric}")]

    with pytest.raises(InputError) as raised:
        load_suite(also=metrics)
    assert sorted((re.split(r"[/\\]", each.file)[-1], each.line) for each in raised.value.problems) == [
        *(("a.yaml", line) for line in (3, 6, 10, 13, 14)),
        *(("b.json", line) for line in (2, 3, 4)),
        ("c.yaml", 1),
        *(("roadtest.yaml", line) for line in (2, 4, 5, 7, 9, 11)),
    ]
    assert "duplicate task id 'one'" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("id: t\nsetup:\n\tclock: x\n", 3, "not tabs"),
        ("id: t\n  task: hi\n", 2, "indentation"),
        ("id: t\ntask: a\tb\n", 2, "replace the tab"),
        ("id: t\ntask: Note: hi\n", 2, "in quotes"),
        ("id: t\ntask：你好\ntier: full\n", 2, "full-width"),
        ('id: t\ntask: "open\ntier: full\n', 2, "quoted"),
        ('id: t\ntask: "\\d+"\n', 2, "single quotes"),
        ("id: t\ntask: a\x00b and some more text\n", 2, "U+0000"),
        ("id: t\ntask: *bold*\n", 2, "in quotes"),
        ("# nothing yet\n", 1, "no tasks"),
        ("- just text\n", 1, "must be a mapping"),
        ('// a note\n{"id": "t"\n "task": "hi"}', 3, "not valid JSON"),
    ],
)
def test_files_that_cannot_be_read(folder, text, line, words):
    (problem,) = folder.problems(text.encode())
    assert problem.startswith(f"tasks.yaml:{line}: ")
    assert words in problem


@pytest.mark.parametrize("value", ["[1 2]", "None", "NaN", "1e999", "9" * 5000, r'"\d+" /* digits */'])
def test_broken_json_is_never_read_as_yaml(folder, value):
    (problem,) = folder.problems(f'{{"id": "t", "task": "hi",\n"expected_output": {value}}}', "tasks.json")
    assert problem.startswith("tasks.json:2: ")


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ({}, "`python`"),
        ("m:f", "`python`"),
        ({"pyton": "m:f"}, "did you mean 'python'?"),
        ({"python": 5.5, "input_only": 7}, "`input_only` must be true or false, not 7"),
        ({"python": "m:f", "temperature": 1}, "unknown key 'temperature'"),
        ({"model": "m", "temperature": -1}, "`temperature` must be at least 0"),
    ],
)
def test_an_agents_mistakes_are_those_of_its_kind(folder, agent, words):
    (problem,) = folder.problems(HEAD, agents={"a": agent})
    assert words in problem


def test_keys_that_clash_hide_no_other_mistake(folder):
    text = f"{HEAD}single_step: true\nuser: {{otherwise: ok}}\nforbidden_tools: refnud"
    assert [problem.split(": ")[0] for problem in folder.problems(text, **SHOP)] == ["tasks.yaml:1", "tasks.yaml:6"]


def test_a_world_that_fails_is_one_problem(folder):
    (problem,) = folder.problems(HEAD, world="store:wrld")
    assert problem.startswith("roadtest.yaml:3: `world`")


def test_a_threshold_names_a_tag_that_exists(folder):
    gates = {"thresholds": [{"metric": "pass_rate", "min": 1, "tag": "paymnts"}]}
    (problem,) = folder.problems(f"{HEAD}tags: payments", gates=gates)
    assert problem == "roadtest.yaml:8: no task has the tag 'paymnts'; did you mean 'payments'?"
