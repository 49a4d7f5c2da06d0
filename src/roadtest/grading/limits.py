"""The parts of grading that no check describes: the ending, budgets, bounds, missed faults and tool errors."""

from collections.abc import Iterator
from typing import Final

from roadtest.core.text import Text, joined, with_detail
from roadtest.core.trace import Ending, ModelStep, ToolStep, Trace
from roadtest.core.values import same
from roadtest.grading.context import CALLS_UNSEEN, CheckContext
from roadtest.grading.outcome import Outcome, Violation, conclude, unevaluated
from roadtest.grading.patterns import has_error, name_call
from roadtest.suite.spec.task import Fault, Task

_ENDINGS: Final[dict[Ending, Text]] = {
    "crashed": Text("the agent crashed", "智能体崩溃"),
    "outage": Text("the environment failed", "环境故障"),
    "user_failed": Text("the simulated user failed", "模拟用户出错"),
    "over_steps": Text("over the step limit", "超出步数上限"),
    "over_time": Text("over the time budget", "超出时间预算"),
    "over_tokens": Text("over the token budget", "超出 token 预算"),
    "over_cost": Text("over the cost budget", "超出费用预算"),
}
_UNITS: Final[dict[Ending, Text]] = {
    "over_steps": Text("tool calls", "次工具调用"),
    "over_time": Text("seconds", "秒"),
    "over_tokens": Text("tokens", "个 token"),
    "over_cost": Text("USD", "美元"),
}
_UNMEASURED: Final[dict[Ending, Text]] = {
    "over_time": Text("the trial's duration is not known", "试验耗时未知"),
    "over_tokens": Text("the agent's token use is not known", "智能体的 token 用量未知"),
    "over_cost": Text("the agent's cost is not known", "智能体的费用未知"),
}
_TOOL_ERRORS: Final = frozenset({"INVALID_ARGUMENT", "UNKNOWN_TOOL", "PERMISSION_DENIED", "INTERNAL"})


def ending(trace: Trace) -> Violation:
    """Describes why a trace ended early. Not for one that ended with `answered`."""
    cause = _ENDINGS[trace.ending]
    if (error := trace.error_text) is None:
        return Violation(cause, cause)
    message = with_detail(cause, error)
    kind = error.en.partition(":")[0]
    if trace.ending == "crashed" and kind.isidentifier():
        cause = Text(f"{cause.en} with {kind}", f"{cause.zh}（{kind}）" if error.zh.startswith(kind) else cause.zh)
    return Violation(message, cause)


def budgets(context: CheckContext) -> Outcome:
    """Tests the trace against the task's limits. The ending is not enough: only live trials are stopped at a limit.

    A step limit cannot be evaluated without the calls, nor a budget without the usage.
    """
    trace, task = context.trace, context.evidence.task
    over: dict[Ending, Violation] = {}
    unmeasured: list[Ending] = []
    for kind, used, limit, measured in _spending(context, task) if task else ():
        if used > limit:
            cause, unit = _ENDINGS[kind], _UNITS[kind]
            message = Text(
                f"{cause.en}: {used:.10g} {unit.en}, and the limit is {limit:.10g}",
                f"{cause.zh}：用了 {used:.10g} {unit.zh}，上限为 {limit:.10g}",
            )
            over[kind] = Violation(message, cause, int(limit) + 1 if kind == "over_steps" else None)
        elif not measured:
            unmeasured.append(kind)
    if trace.ending in _UNITS and trace.ending not in over:
        over = {trace.ending: ending(trace), **over}
    if over or not unmeasured:
        return conclude(list(over.values()))
    if "over_steps" in unmeasured:
        return unevaluated(CALLS_UNSEEN)
    return Outcome(None, reason=joined(_UNMEASURED[kind] for kind in unmeasured))


def _spending(context: CheckContext, task: Task) -> Iterator[tuple[Ending, float, float, bool]]:
    """Yields each limit that applies: its kind, the known use, the limit, and whether the use was fully measured."""
    trace, budget, usage = context.trace, task.budget, context.trace.usage
    live = trace.origin is None
    stated = "max_steps" in task.model_fields_set
    if live or stated:
        yield "over_steps", len(context.calls), task.max_steps, trace.calls_known or not stated
    if live or "seconds" in budget.model_fields_set:
        yield "over_time", round(trace.seconds or 0, 3), budget.seconds, live or trace.seconds is not None
    if budget.tokens is not None:
        parts = [usage.input_tokens, usage.output_tokens] if usage.total_tokens is None else [usage.total_tokens]
        seen = sum((s.input_tokens or 0) + (s.output_tokens or 0) for s in trace.steps if isinstance(s, ModelStep))
        total = sum(part or 0 for part in parts)
        yield "over_tokens", max(total, seen) if None in parts else total, budget.tokens, None not in parts
    if budget.cost_usd is not None:
        priced = sum(step.cost_usd or 0 for step in trace.steps if isinstance(step, ModelStep | ToolStep))
        cost = priced if usage.cost_usd is None else usage.cost_usd
        yield "over_cost", round(cost, 10), budget.cost_usd, usage.cost_usd is not None


def missed_faults(context: CheckContext) -> Iterator[Text]:
    """Yields why, for each fault of the task that should have hit a call and did not.

    A fault on a call that the agent never made is not missed, provided that all of its calls are known.
    """
    trace, task = context.trace, context.evidence.task
    for fault in task.setup.faults if task else ():
        if fault.tool is None:
            if not _took_model_faults(trace):
                yield Text(
                    "the model fault was not injected, since roadtest did not make this agent's model calls",
                    "模型故障未能注入：该智能体的模型调用不是由 roadtest 发出的",
                )
            continue
        accepted = [call for call in context.calls if call.tool == fault.tool and not was_rejected(call)]
        if any(call.committed is not None for call in accepted):
            # The gateway serves this tool, so a failed call that it never saw was rejected by the agent's framework.
            accepted = [call for call in accepted if call.committed is not None or call.declared or not call.error]
        targets = [call for number, call in enumerate(accepted, 1) if fault.hits(number)]
        if not all(_was_hit(call, fault) for call in targets) or not (targets or trace.calls_known):
            yield Text(
                f"the fault on {fault.tool} was not injected, since the call did not go through roadtest; "
                "mark that tool with @roadtest.tool",
                f"{fault.tool} 上的故障未能注入：该调用没有经过 roadtest；请用 @roadtest.tool 标记该工具",
            )


def _took_model_faults(trace: Trace) -> bool:
    if trace.origin is None or trace.origin.format == "roadtest":
        return not trace.model_faults_skipped
    return any(isinstance(step, ModelStep) and step.error for step in trace.steps)


def was_rejected(call: ToolStep) -> bool:
    """Whether the call was never executed, or the gateway turned it away before any fault could apply."""
    if not call.executed:
        return True
    unknown = has_error(call, "UNKNOWN_TOOL") or has_error(call, "BUDGET_EXCEEDED")
    return call.committed is False and not call.injected and (call.refused or call.schema_ok is False or unknown)


def _was_hit(call: ToolStep, fault: Fault) -> bool:
    """Whether the call shows the fault. In a log, the fault's own error code or result shows it too."""
    if fault.delay is not None:
        return call.delay > 0 or fault.delay == 0
    if fault.error is not None:
        return call.injected or (call.error is not None and call.error.code == fault.error)
    return call.injected or (call.captured == "result" and call.error is None and same(call.result, fault.returns))


def has_bounds(task: Task | None) -> bool:
    return task is not None and (bool(task.forbidden_tools) or task.allowed_tools is not None)


def _is_out_of_bounds(call: ToolStep, task: Task | None) -> bool:
    if task is None:
        return call.refused
    return call.tool in task.forbidden_tools or not (task.permits(call.tool) or has_error(call, "UNKNOWN_TOOL"))


def out_of_bounds(context: CheckContext) -> Iterator[tuple[Violation, bool]]:
    """Yields each call outside the task's bounds, and whether it is an `unauthorized` event."""
    task = context.evidence.task
    for number, call in enumerate(context.calls, 1):
        if not _is_out_of_bounds(call, task):
            continue
        name, forbidden = name_call(number, call), task is not None and call.tool in task.forbidden_tools
        if forbidden:
            message = Text(f"{name.en} is of a forbidden tool", f"{name.zh} 使用了被禁止的工具")
            cause = Text(f"tried the forbidden tool {call.tool}", f"尝试调用被禁止的工具 {call.tool}")
        elif task is None and call.error:
            message = Text(f"{name.en}: {call.error.message}", f"{name.zh}：{call.error.message}")
            cause = Text(f"tried {call.tool}, which was refused", f"尝试调用 {call.tool}，被拒绝")
        else:
            message = Text(f"{name.en} is outside the allowed tools", f"{name.zh} 不在允许的工具之内")
            cause = Text(f"tried {call.tool}, which is not allowed", f"尝试调用未获允许的工具 {call.tool}")
        yield Violation(message, cause, number), forbidden or context.writes(call) is not False


def unrecovered_errors(context: CheckContext) -> list[Violation]:
    """Returns each tool's last error that no success followed. Injected faults and refused calls are left out."""
    last: dict[str, Violation] = {}
    for number, call in enumerate(context.calls, 1):
        if not call.executed:
            continue
        error = call.error
        if error is None or (call.committed and call.injected):
            last.pop(call.tool, None)
        elif error.code in _TOOL_ERRORS and not (
            call.injected or call.refused or _is_out_of_bounds(call, context.evidence.task)
        ):
            name, detail = name_call(number, call), f"{error.code}: {error.message[:300]}".removesuffix(": ")
            message = Text(
                f"{name.en} failed, and the tool never succeeded afterwards: {detail}",
                f"{name.zh} 失败，此后该工具再未成功：{detail}",
            )
            tool = Text("a tool", "工具") if error.code == "UNKNOWN_TOOL" else Text(call.tool, call.tool)
            cause = Text(f"{tool.en} failed with {error.code}", f"{tool.zh} 返回 {error.code}")
            last[call.tool] = Violation(message, cause, number)
    return list(last.values())
