"""Joining the steps from one source with those already recorded, so that a call seen twice counts once.

Two steps are the same call if they have the same call id. Where a source has no ids, they are paired by name and
arguments, and then by time. The record that was there first stands: see `context.Source`.

A call that waited for approval is one step too. When it goes on, in this turn or a later one, the new record replaces
the one that waited.
"""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import dropwhile
from typing import TypeAlias

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, UserStep
from roadtest.core.usage import TOKEN_FIELDS
from roadtest.core.values import Json, is_number, same
from roadtest.traces.fields import data, words
from roadtest.traces.stages import deny, reports_refusal, says_no, says_yes
from roadtest.world.recorder import Recorder

CallStep: TypeAlias = ToolStep | ModelStep

_RAN_OR_DENIED = Text(
    "a call that was not approved has a result, which may be the tool's or the reason for a denial; "
    "mark the tool, with `function` under `tools` or with @roadtest.tool",
    "某个未获批准的调用却有返回结果，无法判断它是工具的结果还是拒绝的理由；"
    "请在 `tools` 中用 `function`，或用 @roadtest.tool 标记该工具",
)


def merge_returned_steps(
    recorder: Recorder, returned: list[Step], since: int, output: str, marked: Collection[str] = ()
) -> None:
    """Merges the `steps` of one turn's answer into the recorded steps from index `since`.

    `marked` names the tools whose every execution is recorded already.
    """
    history = list(recorder.task.opening.steps)
    earlier = [*history, *recorder.steps[:since]]
    already_said = {output, *(step.content for step in earlier if isinstance(step, AnswerStep))}
    new = [
        step
        for step in _without_repeats(returned, earlier, history, output)
        if isinstance(step, CallStep) or (isinstance(step, AnswerStep) and step.content not in already_said)
        if not (isinstance(step, AnswerStep) and same(data(step.content), data(output)))
    ]
    for step in new:
        if isinstance(step, ToolStep):
            step.injected, step.delay = False, 0.0  # only the gateway injects faults
    turn_start = max((step.end or step.start or 0 for step in recorder.steps[:since]), default=0)
    shift_times(new, turn_start - min((step.start for step in new if step.start is not None), default=0))
    merge_steps(recorder, new, since, marked=marked)


def merge_steps(
    recorder: Recorder, steps: Sequence[Step], since: int, *, marked: Collection[str] = (), timed: bool = False
) -> None:
    """Adds those of `steps` that are not among the recorded steps from index `since`, keeping their order.

    `timed` says that the steps' times are on the trial's own clock.
    """
    for step in steps:
        if isinstance(step, ToolStep):
            step.approved = False  # only the task and its user can approve
    if recorder.provisional:
        _replace_provisional(recorder, steps, since)
    recorded, repeated = _pair_by_stage(recorder, steps, since, marked, timed)
    turn_offset = len(recorder.steps) * 1000  # every source numbers its model turns from the start
    unplaced: list[Step] = []
    for index, step in enumerate(steps):
        if index in repeated:
            continue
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


def join_recorded(steps: Sequence[Step], recorded: Sequence[Step]) -> dict[int, CallStep]:
    """Completes the record of each step that is among `recorded`, and returns those records by the step's index."""
    records = _pair(steps, recorded, _encloses, _share_arguments)
    for index, record in records.items():
        _fill_in(record, steps[index])
    return records


def _replace_provisional(recorder: Recorder, steps: Sequence[Step], since: int) -> None:
    """Gives this turn's provisional records the outcomes that `steps` show, or removes those that did not run."""
    provisional = {id(call) for call in recorder.provisional}
    calls = [step for step in recorder.steps[since:] if isinstance(step, ToolStep)]
    for index, record in _pair(steps, calls, _encloses, _share_arguments).items():
        step = steps[index]
        if id(record) not in provisional or not (isinstance(record, ToolStep) and isinstance(step, ToolStep)):
            continue
        if not (step.executed and record.executed):
            recorder.remove(record)
        elif step.captured != "attempt":
            record.error = step.error or record.error
            if step.captured == "result" or record.captured == "attempt":
                record.result, record.captured = step.result, step.captured
            if None not in (step.start, step.end, record.start):
                record.end = max(step.end or 0, record.start or 0)


def _pair_by_stage(
    recorder: Recorder, steps: Sequence[Step], since: int, marked: Collection[str], timed: bool
) -> tuple[dict[int, CallStep], set[int]]:
    """Maps the index of each step to this turn's record of it, and removes the records of waiting calls that went on.

    Also returns the indexes of the steps that only repeat a call which is still waiting.
    """
    current = recorder.steps[since:]
    held = [step for step in recorder.steps[:since] if _is_waiting(step)] + [*filter(_did_not_run, current)]
    ran = [step for step in current if not _did_not_run(step)]
    if not held and not any(map(_did_not_run, steps)):
        return _pair(steps, ran, *_LOOSER_TESTS), set()
    pairs = _pair_among(steps, {at for at, step in enumerate(steps) if not _did_not_run(step)}, ran)
    repeated: set[int] = set()
    first_request = next((at for at, step in enumerate(steps) if isinstance(step, ModelStep)), len(steps))
    for index, step in sorted(enumerate(steps), key=lambda entry: (entry[0] not in pairs, _did_not_run(entry[1]))):
        if not isinstance(step, ToolStep):
            continue
        record = pairs.get(index)
        waiting = _waiting_record(step, held, by_id_only=record is not None, is_new=index > first_request)
        if waiting is None:
            continue
        held = [each for each in held if each is not waiting]
        if _is_waiting(step):
            waiting.id, waiting.agent = waiting.id or step.id, waiting.agent or step.agent
            repeated.add(index)
            continue
        if record is None and step.executed and (record := _run_with_edited_arguments(step, ran, pairs)):
            pairs[index] = record
        was_held = not waiting.executed or says_no(_reply_to(waiting, recorder))
        if record is None and step.executed and was_held and (step.start is None or not timed):
            _settle_from_history(recorder, waiting, step, is_marked=step.tool in marked, timed=timed)
        _take_over(recorder, waiting, record if isinstance(record, ToolStep) else step, timed)
    # A source may show a call as still waiting although it ran, because the source missed its resumption.
    rest = {at for at, step in enumerate(steps) if _is_waiting(step) and at not in pairs and at not in repeated}
    pairs |= _pair_among(steps, rest, [step for step in ran if all(step is not each for each in pairs.values())])
    return pairs, repeated


def _pair_among(steps: Sequence[Step], indexes: set[int], recorded: Sequence[Step]) -> dict[int, CallStep]:
    """Like `_pair`, for only the steps at these indexes."""
    chosen = sorted(indexes)
    pairs = _pair([steps[index] for index in chosen], recorded, *_LOOSER_TESTS)
    return {chosen[at]: record for at, record in pairs.items()}


def _did_not_run(step: Step) -> bool:
    return isinstance(step, ToolStep) and not step.executed


def _is_waiting(step: Step) -> bool:
    """Whether a step is a call that was paused, or a model's request of which nothing more has been seen."""
    if not isinstance(step, ToolStep) or step.captured != "attempt":
        return False
    return not step.executed or (step.id is not None and step.committed is None)


def _waiting_record(step: ToolStep, held: list[Step], *, by_id_only: bool, is_new: bool) -> ToolStep | None:
    """Finds the record of `step` among calls that did not run. Models reuse ids, so a new request needs more."""
    calls = [call for call in held if isinstance(call, ToolStep) and call.tool == step.tool]
    calls = [call for call in calls if not (call.executed and is_new)]
    if by_id := [call for call in calls if call.id is not None and call.id == step.id]:
        return by_id[-1]
    without_id = [call for call in calls if not (call.executed or by_id_only) and None in (call.id, step.id)]
    fitting = [call for call in without_id if _compatible(step, call)]
    return max(fitting, key=lambda call: (same(call.args, step.args), call.approved == step.executed), default=None)


def _run_with_edited_arguments(step: ToolStep, ran: list[Step], pairs: dict[int, CallStep]) -> ToolStep | None:
    """Finds the execution of a call whose arguments were edited on approval. A history still shows the model's own."""
    calls = [call for call in ran if isinstance(call, ToolStep) and all(call is not each for each in pairs.values())]
    return next((call for call in calls if call.tool == step.tool and words(call.result) in words(step.result)), None)


def _settle_from_history(
    recorder: Recorder, waiting: ToolStep, step: ToolStep, *, is_marked: bool, timed: bool
) -> None:
    """Works out whether a paused call ran, when all that shows its outcome is the result that the model was given.

    An application may write the reason for a denial there, in any words.
    """
    was_refused = not (waiting.approved or approved_by_reply(waiting, recorder))
    is_prose = isinstance(step.result, str) and not re.fullmatch(r"[!-~]*", step.result)
    may_be_a_reason = was_refused and (is_prose or step.error is not None)
    had_a_span = timed and waiting.end is not None
    if had_a_span or (may_be_a_reason and is_marked):
        deny(step)  # its execution would have been seen, as its pause was
    elif may_be_a_reason:
        if not (reports_refusal(step) or (step.result is not None and step.result == waiting.result)):
            recorder.report_gap(_RAN_OR_DENIED)
        deny(step)


def _take_over(recorder: Recorder, waiting: ToolStep, step: ToolStep, timed: bool) -> None:
    """Lets `step`, which shows how a call went on, replace the record of its waiting."""
    if step.executed and not (waiting.executed or waiting.approved) and reports_refusal(step):
        deny(step)
    if step.executed and waiting.stage == "denied":
        return  # it ran in spite of the denial, and both stay in the trace
    asked_too_late = timed and step.end is not None and waiting.start is not None and waiting.start > step.end
    by_task = waiting.approved and _compatible(waiting, step) and not asked_too_late
    step.approved = step.executed and (step.approved or by_task or approved_by_reply(waiting, recorder))
    step.id, step.agent = step.id or waiting.id, step.agent or waiting.agent
    recorder.remove(waiting)


def approved_by_reply(waiting: ToolStep, recorder: Recorder) -> bool:
    """Whether the user has replied since a call was paused, and plainly said yes."""
    return waiting.stage != "denied" and says_yes(_reply_to(waiting, recorder))


def _reply_to(waiting: ToolStep, recorder: Recorder) -> str:
    """Returns the user's latest message, or an empty text if it came before this call."""
    later = dropwhile(lambda step: step is not waiting, list(recorder.steps))
    replies = [step.content for step in later if isinstance(step, UserStep)]
    return replies[-1] if replies else ""


def is_same_call(one: ToolStep, other: ToolStep) -> bool:
    """Whether two calls are of one tool, with arguments that differ at most by what a framework fills in."""
    return _compatible(one, other)


def unrecorded_calls(steps: Sequence[Step], recorded: Sequence[Step]) -> list[ToolStep]:
    """Returns the tool calls among `steps` that are not among `recorded`."""
    pairs = _pair(steps, recorded, *_LOOSER_TESTS)
    return [step for index, step in enumerate(steps) if isinstance(step, ToolStep) and index not in pairs]


def shift_times(steps: Sequence[Step], seconds: float) -> None:
    for step in steps:
        step.start = None if step.start is None else step.start + seconds
        step.end = None if step.end is None else step.end + seconds


def is_repeat(step: Step, earlier: list[Step], *, before_reply: bool = False) -> bool:
    """Whether `step` only repeats one of the `earlier` steps, which is then removed from that list.

    The outcome of a call that was waiting is news. `before_reply` says that the step comes before the user's latest
    message; the call then ran in its own turn, and its record gets the outcome.
    """
    duplicate = _pair([step], earlier).get(0)
    earlier[:] = [each for each in earlier if each is not duplicate]
    if duplicate is None or not _is_waiting(duplicate) or _is_waiting(step):
        return duplicate is not None
    if before_reply and not _did_not_run(duplicate):
        _fill_in(duplicate, step)
        return True
    return False


def _without_repeats(returned: list[Step], earlier: list[Step], history: list[Step], output: str) -> list[Step]:
    """Drops the steps of earlier turns, since an agent may return its whole message list every turn.

    Steps before the last user message are repeats if they match an earlier step. Steps after it are new, even with an
    id that was seen before, because models reuse ids; only the task's own history can repeat there. A list with no user
    message is taken to cover this turn alone if its only answer is this turn's, and the whole conversation otherwise.
    So is a list whose last user message is an earlier turn's: a reply to a request for approval adds no message.
    """
    last_user = max((index for index, step in enumerate(returned) if isinstance(step, UserStep)), default=-1)
    answers = [step.content for step in returned if isinstance(step, AnswerStep)]
    said = [step.content for step in earlier if isinstance(step, UserStep)]
    heard = [step.content for step in returned if isinstance(step, UserStep)]
    if heard and heard[-1] in said[:-1] and heard[-1] != said[-1]:
        return [step for step in returned if not is_repeat(step, earlier)]
    may_repeat = earlier if last_user < 0 and answers != [output] else history
    return [
        step
        for index, step in enumerate(returned)
        if not (is_repeat(step, earlier, before_reply=True) if index < last_user else _remove_same_id(step, may_repeat))
    ]


def _remove_same_id(step: Step, among: list[Step]) -> bool:
    for index, other in enumerate(among):
        if isinstance(step, CallStep) and isinstance(other, CallStep) and _same_id(step, other):
            del among[index]
            return not _is_waiting(other) or _is_waiting(step)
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
    """Whether two calls have the same tool and arguments. Model calls are compared by their token counts."""
    if isinstance(one, ModelStep) and isinstance(other, ModelStep):
        return (one.input_tokens, one.output_tokens) == (other.input_tokens, other.output_tokens) and _compatible(
            one, other
        )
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


def _was_edited(step: CallStep, record: CallStep) -> bool:
    """Whether `record` is `step` with the arguments that the approver gave it."""
    if not (isinstance(step, ToolStep) and isinstance(record, ToolStep)):
        return False
    return record.approved and step.tool == record.tool and step.id is not None and step.id == record.id


_LOOSER_TESTS = (_encloses, _was_edited, _share_arguments)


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
    record.agent = record.agent or step.agent
    if isinstance(record, ToolStep) and isinstance(step, ToolStep):
        record.id = record.id or step.id
        record.args = step.args if record.args is None else record.args
        record.is_correct = record.is_correct if step.is_correct is None else step.is_correct
        if record.turn is None and (step.captured != "attempt" or step.id):  # a bare list of calls shows no turns
            record.turn = step.turn
        if record.captured == "attempt" and record.committed is None and record.start is None:
            record.result, record.error, record.captured = step.result, step.error, step.captured
            record.stage = step.stage
    elif isinstance(record, ModelStep) and isinstance(step, ModelStep):
        for name in ("id", "model", *TOKEN_FIELDS, "cost_usd"):
            if getattr(record, name) is None:
                setattr(record, name, getattr(step, name))
