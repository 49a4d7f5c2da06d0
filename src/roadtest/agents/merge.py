"""Joining the steps from one source with those already recorded, so that a call seen twice counts once.

Two steps are the same call if they have the same call id. Where a source has no ids, they are paired by name and
arguments, and then by time. The record that was there first stands: see `context.Source`.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, UserStep
from roadtest.core.usage import TOKEN_FIELDS
from roadtest.core.values import Json, is_number, same
from roadtest.world.recorder import Recorder

CallStep: TypeAlias = ToolStep | ModelStep


def merge_returned_steps(recorder: Recorder, returned: list[Step], since: int, output: str) -> None:
    """Merges the `steps` of one turn's answer into the recorded steps from index `since`."""
    history = list(recorder.task.opening.steps)
    earlier = [*history, *recorder.steps[:since]]
    already_said = {output, *(step.content for step in earlier if isinstance(step, AnswerStep))}
    new = [
        step
        for step in _without_repeats(returned, earlier, history, output)
        if isinstance(step, CallStep) or (isinstance(step, AnswerStep) and step.content not in already_said)
    ]
    for step in new:
        if isinstance(step, ToolStep):
            step.injected, step.delay = False, 0.0  # only the gateway injects faults
    turn_start = max((step.end or step.start or 0 for step in recorder.steps[:since]), default=0)
    shift_times(new, turn_start - min((step.start for step in new if step.start is not None), default=0))
    merge_steps(recorder, new, since)


def merge_steps(recorder: Recorder, steps: Sequence[Step], since: int) -> None:
    """Adds those of `steps` that are not among the recorded steps from index `since`, keeping their order."""
    recorded = _pair(steps, recorder.steps[since:], _encloses, _share_arguments)
    turn_offset = len(recorder.steps) * 1000  # every source numbers its model turns from the start
    unplaced: list[Step] = []
    for index, step in enumerate(steps):
        if isinstance(step, ToolStep) and step.turn is not None:
            step.turn += turn_offset
        if (record := recorded.get(index)) is None:
            unplaced.append(step)
            continue
        _fill_in(record, step)
        recorder.check_usage(record)
        if record.end is not None and step.end is not None and record.end > step.end:
            shift_times(steps[index + 1 :], record.end - step.end)  # keeps the later steps after this one
        for each in unplaced:
            recorder.add(each, before=record)
        unplaced.clear()
    for each in unplaced:
        recorder.add(each)


def unrecorded_calls(steps: Sequence[Step], recorded: Sequence[Step]) -> list[ToolStep]:
    """Returns the tool calls among `steps` that are not among `recorded`."""
    pairs = _pair(steps, recorded, _encloses, _share_arguments)
    return [step for index, step in enumerate(steps) if isinstance(step, ToolStep) and index not in pairs]


def shift_times(steps: Sequence[Step], seconds: float) -> None:
    for step in steps:
        step.start = None if step.start is None else step.start + seconds
        step.end = None if step.end is None else step.end + seconds


def remove_duplicate(step: Step, among: list[Step]) -> bool:
    """Removes from `among` the step that is the same call as `step`. Returns whether there was one."""
    duplicate = _pair([step], among).get(0)
    among[:] = [each for each in among if each is not duplicate]
    return duplicate is not None


def _without_repeats(returned: list[Step], earlier: list[Step], history: list[Step], output: str) -> list[Step]:
    """Drops the steps of earlier turns, since an agent may return its whole message list every turn.

    Steps before the last user message are repeats if they match an earlier step. Steps after it are new, even with an
    id that was seen before, because models reuse ids; only the task's own history can repeat there. A list with no user
    message is taken to cover this turn alone if its only answer is this turn's, and the whole conversation otherwise.
    """
    last_user = max((index for index, step in enumerate(returned) if isinstance(step, UserStep)), default=-1)
    answers = [step.content for step in returned if isinstance(step, AnswerStep)]
    may_repeat = earlier if last_user < 0 and answers != [output] else history
    return [
        step
        for index, step in enumerate(returned)
        if not (remove_duplicate(step, earlier) if index < last_user else _remove_same_id(step, may_repeat))
    ]


def _remove_same_id(step: Step, among: list[Step]) -> bool:
    for index, other in enumerate(among):
        if isinstance(step, CallStep) and isinstance(other, CallStep) and _same_id(step, other):
            del among[index]
            return True
    return False


def _pair(
    steps: Sequence[Step], recorded: Sequence[Step], *looser_tests: Callable[[CallStep, CallStep], bool]
) -> dict[int, CallStep]:
    """Maps the index of each step to the recorded step that is the same call. The strictest test goes first."""
    unpaired = [each for each in recorded if isinstance(each, CallStep)]
    pairs: dict[int, CallStep] = {}
    for test in (_same_id, _same_arguments, _compatible, *looser_tests):
        for index, step in enumerate(steps):
            if index not in pairs and isinstance(step, CallStep):
                match = next((at for at, each in enumerate(unpaired) if test(step, each)), None)
                if match is not None:
                    pairs[index] = unpaired.pop(match)
    return pairs


def _same_id(one: CallStep, other: CallStep) -> bool:
    return one.id is not None and one.id == other.id and _compatible(one, other)


def _same_arguments(one: CallStep, other: CallStep) -> bool:
    if not (isinstance(one, ToolStep) and isinstance(other, ToolStep)):
        return False
    return one.tool == other.tool and same(one.args, other.args)


def _compatible(one: CallStep, other: CallStep) -> bool:
    """Whether nothing that both steps recorded shows them to be different calls."""
    if isinstance(one, ToolStep) and isinstance(other, ToolStep):
        if one.tool != other.tool:
            return False
        if one.args is None or other.args is None:
            return True
        return _is_part_of(one.args, other.args) or _is_part_of(other.args, one.args)
    if isinstance(one, ModelStep) and isinstance(other, ModelStep):
        counts = ((one.input_tokens, other.input_tokens), (one.output_tokens, other.output_tokens))
        return (one.error is None) == (other.error is None) and all(a is None or b is None or a == b for a, b in counts)
    return False


def _encloses(outer: CallStep, inner: CallStep) -> bool:
    """Whether `outer` has the same name as `inner` and lasted from before it until after it, as its span would."""
    if not (isinstance(outer, ToolStep) and isinstance(inner, ToolStep)) or outer.tool != inner.tool:
        return False
    times = [time for time in (outer.start, inner.start, inner.end, outer.end) if time is not None]
    return len(times) == 4 and times == sorted(times)


def _share_arguments(one: CallStep, other: CallStep) -> bool:
    """Whether the arguments that both have agree. A framework may drop one that the model invented and add defaults."""
    if not (isinstance(one, ToolStep) and isinstance(other, ToolStep)) or one.tool != other.tool:
        return False
    given, seen = one.args or {}, other.args or {}
    shared = given.keys() & seen.keys()
    return bool(shared) and all(_is_part_of(given[key], seen[key]) for key in shared)


def _is_part_of(part: Json, whole: Json) -> bool:
    """Whether a framework could have made `whole` from `part`, by filling in defaults and turning "199" into 199."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_is_part_of(value, whole[key]) if key in whole else value is None for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_part_of, part, whole))
    if isinstance(part, str) and is_number(whole):
        return part.strip() in (str(whole), str(int(whole)))
    return same(part, whole)


def _fill_in(record: CallStep, step: Step) -> None:
    """Copies into `record` what it lacks and `step`, a second source's record of the same call, has."""
    if isinstance(record, ToolStep) and isinstance(step, ToolStep):
        record.id = record.id or step.id
        record.args = step.args if record.args is None else record.args
        record.is_correct = record.is_correct if step.is_correct is None else step.is_correct
        if record.turn is None and (step.captured != "attempt" or step.id):  # a bare list of calls shows no turns
            record.turn = step.turn
        if record.captured == "attempt" and record.committed is None and record.start is None:
            record.result, record.error, record.captured = step.result, step.error, step.captured
    elif isinstance(record, ModelStep) and isinstance(step, ModelStep):
        for name in ("id", "model", *TOKEN_FIELDS, "cost_usd"):
            if getattr(record, name) is None:
                setattr(record, name, getattr(step, name))
