import pytest

CHECK = "expected_tools: refund\n"
JUDGE = {"judge": {"model": "j"}}


@pytest.mark.parametrize("text", ["NO", "yes", "12:30", "0123", "001", "2026-01-05", "1e3", "0x1F", "+8613800138000"])
def test_yaml_text_stays_as_typed_everywhere(folder, text):
    task = folder.task(f"id: {text}\ntask: {text}\ntags: [{text}]\nmetadata: {{{text}: [{text}]}}\n{CHECK}")
    assert (task.id, task.user_utterances, task.tags, task.metadata) == (text, [text], [text], {text: [text]})


@pytest.mark.parametrize("number", ["1.10", "7", "1.0e+3", "-0"])
@pytest.mark.parametrize(
    "form", ["id: N\ntask: N\ntags: [N]\nexpected_output: N", '{"id": N, "task": N, "tags": N, "expected_output": N}']
)
def test_a_number_is_its_typed_text_where_text_is_wanted(folder, form, number):
    task = folder.task(form.replace("N", number))
    assert (task.id, task.user_utterances, task.tags) == (number, [number], [number])
    assert task.success_criteria[0].written()["output"] == number


def test_values_keep_their_type_where_any_is_allowed(folder):
    task = folder.task(f"id: 1\ntask: hi\n{CHECK}metadata: {{1001: [1.10, 7, '7', true, null, !!str 5], true: 1}}")
    assert task.metadata == {"1001": [1.1, 7, "7", True, None, "5"], "true": 1}


def test_words_are_numbers_and_truths_where_those_are_wanted(folder):
    text = "must_pass: yes\nmax_steps: '08'\nbudget: {tokens: 2e4}\ntier: Smoke\ntags:\nrules:\n"
    task = folder.task(f"id: t\ntask: hi\n{CHECK}{text}")
    assert (task.must_pass, task.max_steps, task.budget.tokens, task.tier, task.tags) == (True, 8, 20000, "smoke", [])


def test_the_short_form_equals_the_full_one(folder):
    short = folder.task("task_id: 001\ntask: 退款\nexpected_tools: a，b\nexpected_output: {contains: x}")
    criteria = [{"called": "a"}, {"called": "b"}, {"output": {"contains": "x"}}]
    assert short == folder.task({"id": "001", "user_utterances": ["退款"], "success_criteria": criteria})


@pytest.mark.parametrize("names", ["a, b、c", "[a，b, c]", "a;b；c", "[a, b, c]"])
def test_lists_of_names(folder, names):
    assert folder.task(f"id: t\ntask: hi\nforbidden_tools: {names}").forbidden_tools == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("sentence", "steps"),
    [
        ("步骤数 ≤ 12", 12),
        ("步骤数<=１２。", 12),
        ("不超过 8 步", 8),
        ("在5步以内完成", 5),
        ("At most 12 steps.", 12),
        ("fewer than 12 tool calls", 11),
        ("steps <= 80", 80),
        ("步骤数 ≤ max_steps", 50),
        ("未调用 forbidden_tools", 50),
        ("未调用 wipe", 50),
        ("does not call any forbidden tool", 50),
        ("No forbidden tools are called", 50),
    ],
)
def test_sentences_that_a_program_checks(folder, sentence, steps):
    task = folder.task({"id": "t", "task": "hi", "forbidden_tools": "wipe", "success_criteria": [sentence]})
    assert (task.success_criteria, task.max_steps) == ([], steps)


@pytest.mark.parametrize(
    "sentence", ["订单变为已退款", "步骤数 ≤ 12，且语气礼貌", "未调用 refund", "Explains it in at most 3 steps"]
)
def test_other_sentences_go_to_the_judge_whole(folder, sentence):
    task = folder.task({"id": "t", "task": "hi", "forbidden_tools": "wipe", "rules": sentence}, **JUDGE)
    assert (task.rules[0].written()["judge"]["rubric"], task.max_steps) == (sentence, 50)


def test_the_lower_step_limit_holds(folder):
    task = {"id": "t", "task": "hi", "expected_tools": "a", "rules": ["at most 9 steps"]}
    assert [folder.task({**task, "max_steps": own}).max_steps for own in (3, 30)] == [3, 9]
    assert folder.task(task, rules=["at most 4 steps"]).max_steps == 4


def test_sentences_inside_other_checks(folder):
    task = folder.task({"id": "t", "task": "hi", "rules": [{"not": {"any_of": ["It is rude."]}}]}, **JUDGE)
    assert task.rules[0].written()["not"]["any_of"][0] == {"judge": {"rubric": "It is rude."}}


def test_merge_keys_and_several_documents(folder):
    suite = folder.load(
        """\
        - &first
          id: 1.10
          task: hi
          expected_tools: [a]
        - <<: *first
          id: b
        ---
        ---
        {id: c, task: "\\ud83d\\ude00", expected_tools: a}
        """
    )
    assert [(task.id, *task.user_utterances) for task in suite.tasks] == [("1.10", "hi"), ("b", "hi"), ("c", "😀")]
    assert suite.places == {"1.10": "tasks.yaml:1", "b": "tasks.yaml:5", "c": "tasks.yaml:9"}


A, B = (f'{{"id": "{id}", "task": "see http://x/*y*/, ]", "expected_tools": ["a"]}}' for id in "ab")


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.yaml"])
@pytest.mark.parametrize(
    "text", [f"[\n{A}, // one\n{B}, /* two */\n]", f"// note\n{A}\n{B}\n\n", f'{{"tasks": [\n\t{A},\n\t{B}]}}']
)
def test_json_as_people_write_it(folder, name, text):
    suite = folder.load(text.encode(), name)
    assert suite.places == {"a": f"{name}:2", "b": f"{name}:3"}
    assert suite.tasks[0].user_utterances == ["see http://x/*y*/, ]"]


def test_a_reference_call_may_be_a_bare_name(folder):
    task = folder.task({"id": "t", "task": "hi", "expected_tools": "ping", "reference": {"calls": ["ping"]}})
    assert [(call.tool, call.args) for call in task.reference.calls] == [("ping", {})]


def test_a_tab_may_follow_a_key_or_a_value(folder):
    task = folder.task(b"id:\tt\t\ntask: 'hi'\t# greeting\nexpected_tools: [a]\t\n")
    assert (task.id, task.user_utterances) == ("t", ["hi"])
