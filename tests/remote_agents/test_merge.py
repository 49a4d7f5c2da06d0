"""A call seen twice counts once, and two calls never count as one."""

from roadtest import AnswerStep, ModelStep, ToolStep, UserStep
from tests.support.internals import Recorder, Task, merge_returned_steps


def pay(id=None, **args):
    return ToolStep(tool="pay", args=args, id=id)


def merged(earlier, seen, reported):
    recorder = Recorder(Task(id="t", user_utterances=["go"], forbidden_tools=["x"]))
    for step in (*earlier, *seen):
        recorder.add(step)
    merge_returned_steps(recorder, reported, len(earlier), "Done.")
    return recorder.steps


def test_defaults_and_coercions_do_not_make_a_second_call():
    seen = [pay(amount=199.0, to={"name": "ann", "bank": "b"}, key=None)]
    assert merged([], seen, [pay(amount="199", to={"name": "ann"})]) == seen


def test_nor_does_an_argument_that_the_framework_dropped():
    assert len(merged([], [pay(amount=3, key=None)], [pay(amount=3, invented=True)])) == 1
    assert len(merged([], [pay(amount=3, key=None)], [pay(amount=4, invented=True)])) == 2


def test_a_call_that_the_framework_rejected_does_not_take_the_place_of_the_real_one():
    steps = merged([], [pay(amount=3)], [pay("first"), pay("second", amount=3)])
    assert [(step.id, step.args) for step in steps] == [("first", {}), ("second", {"amount": 3})]


def test_equal_calls_pair_one_to_one():
    assert len(merged([], [pay(amount=3)], [pay(amount=3), pay(amount=3)])) == 2


def test_a_whole_history_repeats_nothing_but_a_reused_id_is_a_new_call():
    history = [UserStep(content="go"), pay("c1", amount=3), UserStep(content="again")]
    assert len(merged([pay("c1", amount=3)], [], history)) == 1
    assert len(merged([pay("c1", amount=3)], [], [*history, pay("c1", amount=3)])) == 2
    assert len(merged([pay("c1", amount=3)], [], [UserStep(content="again"), pay("c1", amount=3)])) == 2


def test_a_report_of_this_turn_alone_repeats_nothing_although_it_lacks_the_users_message():
    before, done = AnswerStep(content="Again?"), AnswerStep(content="Done.")
    assert len(merged([pay("c1", amount=3), before], [], [pay("c1", amount=3), done])) == 3
    assert len(merged([pay("c1", amount=3), before], [], [pay("c1", amount=3), before, done])) == 2


def test_a_model_call_counts_once():
    steps = merged([], [ModelStep(input_tokens=9)], [ModelStep(input_tokens=9, model="m"), ModelStep(input_tokens=7)])
    assert [(step.model, step.input_tokens) for step in steps] == [("m", 9), (None, 7)]


def test_a_later_turns_calls_do_not_overlap_an_earlier_turns():
    first, second = merged([ToolStep(tool="verify", start=0, end=2)], [], [ToolStep(tool="pay", start=0, end=1)])
    assert second.start >= first.end
