"""Puts the calls that the proxy saw into the trial's steps, each once, including those that wait for approval."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from roadtest.agents.context import Source, TrialContext, Turn
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.agents.merge import join_recorded, merge_steps
from roadtest.core.text import Text
from roadtest.core.trace import Step, ToolStep
from roadtest.suite.spec.checks import tools_named_in
from roadtest.traces.events import Result, settle
from roadtest.traces.outcomes import Options
from roadtest.traces.stages import deny


@dataclass(slots=True, eq=False)
class WaitingCall:
    """A call whose result has not been seen."""

    step: ToolStep
    sent_at: float = 0.0
    on_result: Callable[[], None] | None = None
    """Set for a call that the gateway has recorded on the proxy's behalf."""
    carried_over: bool = False
    """It was recorded without a result when an earlier turn ended."""
    leaves_open: Turn | None = None
    """The turn that has a gap for as long as this call's result is missing."""


class CallRecords:
    """Records one trial's calls, unless the gateway or another source has. The caller does any locking."""

    def __init__(self, context: TrialContext, options: Options) -> None:
        self._context, self._options = context, options
        self._held: list[tuple[ToolStep, bool]] = []
        """Calls that had waited, each with whether since an earlier turn. Other sources know them better."""
        self._accounted: dict[int, Step] = {}
        """By identity: the trial's steps that stand for a call which the proxy saw."""

    def account_for(self, step: ToolStep) -> None:
        """Notes that a step of the gateway's already stands for one of the proxy's calls."""
        self._accounted[id(step)] = step

    def add_with_results(self, found: list[tuple[WaitingCall, Result]], *, resumed: bool) -> None:
        """Records calls with their results. `resumed` says that no message of the user's follows those results."""
        turn = self._context.turns[-1]
        for waiting, _ in found:
            if waiting.leaves_open is not None:
                waiting.leaves_open.gaps.remove(_unknown_turn(waiting.step))
            if waiting.carried_over:
                waiting.step = replace(waiting.step, start=turn.start, stage="executed")
                waiting.sent_at = turn.start
        missed = self.not_seen_by_gateway([waiting for waiting, _ in found if waiting.on_result is None])
        for waiting, result in found:
            step = waiting.step
            if waiting.on_result is not None:
                settle(step, result, self._options)
                waiting.on_result()
            elif waiting in missed:
                settle(step, result, self._options)
                if step.id in self._context.approvals.blocked:
                    deny(step)
                if not waiting.carried_over:
                    self.add(step)
                    continue
                if resumed and (record := self._earlier_record(step)) is not None and record.executed:
                    record.stage = "proposed"
                self._held.append((step, True))
            elif waiting.carried_over and self._earlier_record(step) is not None:  # it ran with edited arguments
                settle(step, result, self._options)
                merge_steps(self._context, [step], turn.first_step, timed=True)

    def add_without_result(self, waiting: WaitingCall) -> None:
        """Records a call that may be paused. Where a rule asks for consent, it must not be taken to have run."""
        context, step = self._context, waiting.step
        if step.id in context.approvals.blocked:
            deny(step)
        elif step.tool in ActiveRouter.marked:
            step.stage = "proposed"
        elif context.ending is None and step.tool in tools_needing_consent(context):
            step.stage, waiting.leaves_open = "proposed", context.turns[-1]
            waiting.leaves_open.gaps.append(_unknown_turn(step))
        self.add(step)

    def _earlier_record(self, step: ToolStep) -> ToolStep | None:
        """Returns the step that an earlier turn recorded for a call, if it is still without an outcome."""
        context = self._context
        earlier = [each for each in context.steps[: context.turns[-1].first_step] if isinstance(each, ToolStep)]
        waiting = (each for each in reversed(earlier) if each.captured == "attempt")
        return next((each for each in waiting if (each.tool, each.id) == (step.tool, step.id)), None)

    def not_seen_by_gateway(self, calls: list[WaitingCall]) -> list[WaitingCall]:
        """Completes the gateway's records of these calls, and returns the calls of which it has none."""
        if not calls:
            return []
        context = self._context
        for waiting in calls:
            waiting.step.end = context.elapsed()
        since = context.steps[context.turns[-1].first_step :]
        ran = [step for step in since if isinstance(step, ToolStep) and (step.executed or _denied_itself(step))]
        began = min(waiting.sent_at for waiting in calls)
        candidates = [step for step in ran if id(step) not in self._accounted and (step.start or 0) >= began]
        records = join_recorded([waiting.step for waiting in calls], candidates)
        self._accounted |= {id(record): record for record in records.values()}
        return [waiting for index, waiting in enumerate(calls) if index not in records]

    def add(self, step: ToolStep) -> None:
        """Records a call in its place in time, or holds it back if the agent has put it up for approval."""
        context = self._context
        self._accounted[id(step)] = step
        later = self._steps_after(step)
        if any(isinstance(each, ToolStep) and each.tool == step.tool and not each.executed for each in later):
            self._held.append((step, False))
            return
        if reaches_gateway(context, step.tool) and step.succeeded:
            step.captured = "attempt"  # the gateway saw no call, so the result may be a framework's refusal
        if step.id not in context.approvals.blocked:
            context.provisional.append(step)
        context.add(step, before=later[-1] if later else None)

    def _steps_after(self, step: ToolStep) -> list[Step]:
        """Returns the steps that began after a call, such as those of a sub-agent that it ran. The last comes first."""
        steps = reversed(self._context.steps)
        return list(itertools.takewhile(lambda each: (each.start or 0) > (step.start or 0), steps))

    def take_held(self) -> list[tuple[ToolStep, bool]]:
        held, self._held = self._held, []
        return held

    def add_held(self, held: list[tuple[ToolStep, bool]]) -> None:
        """Records the calls that had waited, unless another source has since given their outcome."""
        context = self._context
        for step, carried_over in held:
            records = [each for each in context.steps if isinstance(each, ToolStep) and each.tool == step.tool]
            same_id = [each for each in records if each.id == step.id]
            is_covered = context.turns[-1].complete_sources & {Source.SPANS, Source.RETURNED_STEPS}
            if is_covered if same_id else carried_over:
                continue
            if same_id and all(each.captured != "attempt" for each in same_id):
                continue
            later, beside = self._steps_after(step), [each for each in context.provisional if each.turn == step.turn]
            merge_steps(context, [step], len(context.steps), marked=ActiveRouter.marked)
            for other in beside if step.stage == "denied" else ():
                if other.tool in ActiveRouter.marked and other.executed and other.result == step.result:
                    deny(other)  # the application answered the whole reply with its denial
            if reaches_gateway(context, step.tool) and step.succeeded:
                step.captured = "attempt"  # as in `add`
            later = [each for each in later if any(each is kept for kept in context.steps)]
            if later and context.steps[-1] is step:
                context.remove(step)
                context.add(step, before=later[-1])
            if carried_over and step.executed and step.tool in tools_needing_consent(context):
                context.report_turn_gap(*_unknown_turn(step))


def _denied_itself(step: ToolStep) -> bool:
    """Whether a marked tool was entered, and reported that it had been denied."""
    return step.stage == "denied" and step.declared is not None and step.captured == "result"


def _unknown_turn(step: ToolStep) -> tuple[Text, set[Source]]:
    """Returns the gap that a call leaves if its result does not come within its turn, and the sources that close it."""
    reason = Text(
        f"the proxy cannot tell whether or in which turn {step.tool} ran; "
        "mark it, with `function` under `tools` or with @roadtest.tool",
        f"代理无法判断 {step.tool} 是否执行、在哪一轮执行；请在 `tools` 中用 `function`，或用 @roadtest.tool 标记它",
    )
    return reason, {Source.SPANS, Source.RETURNED_STEPS}


def tools_needing_consent(context: TrialContext) -> set[str]:
    """Returns the tools that the task's `approved` and `confirmed` checks are about."""
    checks = [inner for check in context.task.checks() for inner in check.walk()]
    return tools_named_in(check for check in checks if check.kind in ("approved", "confirmed"))


def reaches_gateway(context: TrialContext, tool: str) -> bool:
    """Whether the agent's own call of this tool is expected to pass through the gateway."""
    return tool in ActiveRouter.marked or (context.gateway.in_use and tool in context.gateway.tools)
