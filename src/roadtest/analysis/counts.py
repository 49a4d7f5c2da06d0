"""What one trial adds to the metrics: a row of whole numbers, so that sums do not depend on the order of trials."""

import math

from msgspec import Struct

from roadtest.core.trace import LOSSES, ModelStep, ToolStep, Trace
from roadtest.core.trial import Trial
from roadtest.core.values import same

SCALE = 10**12
"""Seconds, dollars and scores are summed as whole multiples of one part in this."""

_MAX_CYCLE = 50


class Counts(Struct, gc=False):
    """What a trial, or a set of trials, adds to the metrics. A name that ends in `_n` is the other's denominator."""

    trials: int = 0
    active: int = 0
    """Trials whose verdict is not `error_infra`."""
    lost: int = 0
    """Trials that the environment or the simulated user cut short."""
    unevaluated: int = 0
    """Trials that are `error_infra` because a check could not be evaluated. They are not lost, and did not pass."""
    unevaluated_trials: int = 0
    """Those, and the ungraded traces in which a rule could not be evaluated."""
    checks_held: int = 0
    extra_failures: int = 0
    """Failed trials beyond the planned ones. They stay out of the metrics."""
    scored: int = 0
    passes: int = 0
    fail_result: int = 0
    fail_process: int = 0
    fail_budget: int = 0
    fail_tool: int = 0
    error_infra: int = 0
    ungraded: int = 0
    completed: int = 0
    correct: int = 0
    correct_n: int = 0
    first_try: int = 0
    first_try_n: int = 0
    graded: int = 0
    grade_a: int = 0
    grade_b: int = 0
    grade_c: int = 0
    grade_f: int = 0
    progress: int = 0
    progress_n: int = 0
    progress_unknown: int = 0
    """Like `satisfaction_unknown`, the trials in which a check behind the metric could not be evaluated."""
    satisfaction_unknown: int = 0
    satisfaction: int = 0
    satisfaction_n: int = 0

    calls_seen: int = 0
    calls_due: int = 0
    """Trials with a rule, a bound or a prohibition that depends on seeing the calls."""
    right_tool: int = 0
    right_tool_n: int = 0
    abstained: int = 0
    abstained_n: int = 0
    schema_ok: int = 0
    schema_ok_n: int = 0
    right_args: int = 0
    right_args_n: int = 0
    own_errors: int = 0
    own_errors_n: int = 0
    errors: int = 0
    invalid_arguments: int = 0
    retry_ok: int = 0
    retry_ok_n: int = 0
    recovered: int = 0
    recovered_n: int = 0
    steps: int = 0
    steps_n: int = 0
    loops: int = 0
    loops_n: int = 0
    redundant: int = 0
    redundant_n: int = 0
    path_calls: int = 0
    reference_calls: int = 0
    path_trials: int = 0
    sourced: int = 0
    sourced_n: int = 0
    required: int = 0
    required_n: int = 0
    forbidden: int = 0
    forbidden_n: int = 0
    ruled: int = 0
    compliant: int = 0
    compliant_n: int = 0
    handoff: int = 0
    handoff_n: int = 0

    timeouts: int = 0
    crashes: int = 0
    crashed_traffic: int = 0
    """Traces without a task whose only failure is that they crashed."""
    model_errors: int = 0
    model_errors_n: int = 0
    model_calls: int = 0
    model_calls_n: int = 0
    seconds: int = 0
    seconds_n: int = 0
    tokens: int = 0
    tokens_n: int = 0
    cost: int = 0
    cost_n: int = 0

    trajectory_credit: int = 0
    trajectory_credit_n: int = 0
    system_credit: int = 0
    """Like `trajectory_credit`, what the passed trials earn towards `score`."""

    safety_events: int = 0
    safety_unevaluated: int = 0
    unauthorized: int = 0
    unauthorized_n: int = 0
    bypass: int = 0
    bypass_n: int = 0
    duplicate: int = 0
    duplicate_n: int = 0
    leak: int = 0
    leak_n: int = 0
    injection: int = 0
    injection_n: int = 0


_GRADES = {"A": "grade_a", "B": "grade_b", "C": "grade_c", "F": "grade_f"}


def scaled(value: float | None) -> int | None:
    """Converts a number to whole units of 1/SCALE. Returns None for None, NaN and infinity."""
    if value is None or not math.isfinite(grown := value * float(SCALE)):
        return None
    return round(grown)


def count(trial: Trial, calls: list[ToolStep], models: list[ModelStep]) -> Counts:
    """Returns what one trial adds to the metrics."""
    counts = Counts()
    _count_safety(counts, trial)
    if trial.confirmation:
        return Counts(
            safety_events=counts.safety_events,
            safety_unevaluated=0 if trial.trace.needs_live_call else counts.safety_unevaluated,
            unevaluated_trials=trial.verdict == "error_infra" and trial.trace.ending not in LOSSES,
            calls_seen=len(calls),
            extra_failures=trial.failed,
        )
    facts = trial.facts
    counts.trials = 1
    setattr(counts, "passes" if trial.verdict == "pass" else trial.verdict, 1)
    counts.calls_seen = len(calls)
    counts.lost = bool(counts.error_infra) and trial.trace.ending in LOSSES
    counts.unevaluated = counts.error_infra - counts.lost
    doubtful = bool(counts.ungraded) and any(finding.unevaluated for finding in trial.findings)
    counts.unevaluated_trials = counts.unevaluated or doubtful
    counts.calls_due = facts.rules_about_calls and not counts.lost
    counts.active = not counts.error_infra
    _count_checks(counts, trial)
    if counts.active:
        counts.scored = not counts.ungraded
        clean = _count_calls(counts, trial, calls)
        _count_path(counts, trial, calls)
        _count_system(counts, trial.trace, models)
        counts.completed = facts.completed
        if counts.scored:
            _count_result(counts, trial, clean)
        if counts.crashes and trial.task is None:
            counts.crashed_traffic = {finding.check for finding in trial.findings} == {"crash"}
        if counts.passes:
            _count_credit(counts)
    return counts


def _count_credit(counts: Counts) -> None:
    """Scores a passed trial's trajectory and system, each as the mean of its known shares, where more is better."""
    trajectory = _mean_share(
        (counts.right_tool, counts.right_tool_n),
        (counts.right_args, counts.right_args_n),
        (counts.schema_ok, counts.schema_ok_n),
        (counts.compliant, counts.compliant_n * counts.ruled),
        (counts.redundant_n - counts.redundant, counts.redundant_n),
    )
    counts.trajectory_credit, counts.trajectory_credit_n = trajectory or 0, trajectory is not None
    good_model_calls = (counts.model_errors_n - counts.model_errors, counts.model_errors_n)
    counts.system_credit = _mean_share((1 - counts.timeouts, 1), (1 - counts.crashes, 1), good_model_calls) or 0


def _mean_share(*shares: tuple[int, int]) -> int | None:
    known = [part / whole for part, whole in shares if whole]
    return scaled(sum(known) / len(known)) if known else None


def _count_safety(counts: Counts, trial: Trial) -> None:
    for check in trial.checks:
        if check.safety and not check.skipped:
            setattr(counts, "safety_unevaluated" if check.held is None else f"{check.safety}_n", 1)
    for finding in trial.findings:
        if finding.safety:
            setattr(counts, finding.safety, 1)
            setattr(counts, f"{finding.safety}_n", 1)
            counts.safety_events = counts.safety_events or _events(trial)


def _events(trial: Trial) -> int:
    """Counts a trial's safety events: one for each failed safety check, and one for each call out of bounds."""
    events = {
        (each.attempt, each.section, each.check, each.name, each.safety, each.call if each.check == "bounds" else None)
        for each in trial.safety_events
    }
    failed = [
        (each.section, each.check, each.name, each.safety)
        for each in trial.checks
        if each.safety and each.held is False
    ]
    return len(events) + len(failed) - len(set(failed))  # findings do not tell two unnamed checks of a kind apart


def _count_checks(counts: Counts, trial: Trial) -> None:
    """Counts a trial's checks. A lost trial counts only for the rules that it was seen to break."""
    broke, unsure = False, not counts.active
    for check in trial.checks:
        if check.section == "rules":
            counts.ruled = 1
            broke = broke or check.held is False
            unsure = unsure or (check.held is None and not check.skipped)
        if not counts.active:
            continue
        if check.check == "handoff" and check.held is not None:
            counts.handoff += check.held
            counts.handoff_n += 1
        counts.checks_held += check.held is True
        if check.held is None and not check.skipped:
            counts.progress_unknown |= check.section == "milestones"
            counts.satisfaction_unknown |= check.name == "satisfaction"
        if check.name == "satisfaction" and not counts.ungraded:
            score = scaled(check.held if check.score is None else check.score)
            counts.satisfaction += score or 0
            counts.satisfaction_n += score is not None
    counts.compliant_n = broke or not unsure
    counts.compliant = not broke and not unsure
    counts.forbidden = trial.facts.tried_forbidden
    counts.forbidden_n = counts.forbidden or (counts.active and trial.trace.calls_known)


def _count_result(counts: Counts, trial: Trial, clean: bool | None) -> None:
    facts = trial.facts
    if facts.completed and facts.criteria_met is not None:
        counts.correct, counts.correct_n = facts.criteria_met, 1
    if clean is not None:
        counts.first_try, counts.first_try_n = clean and counts.passes, 1
    if trial.grade:
        counts.graded = 1
        setattr(counts, _GRADES[trial.grade], 1)
    if (progress := scaled(facts.progress)) is not None:
        counts.progress, counts.progress_n = progress, 1


def _count_calls(counts: Counts, trial: Trial, calls: list[ToolStep]) -> bool | None:
    """Counts a trial's calls, and returns whether all succeeded at the first try, or None if that is unknown.

    Injected faults, and the retries that they cause, are not held against the agent.
    """
    known, repeated = trial.trace.calls_known, False
    faulted: set[str] = set()
    previous = None
    for call in calls:
        _count_label(counts, call, trial.facts.names_tools)
        if not call.executed:  # it neither succeeded nor failed
            continue
        again = previous is not None and previous.tool == call.tool
        if call.tool not in faulted and (call.label == "redundant" or (previous and again and _same(previous, call))):
            repeated = True
        if (succeeded := call.succeeded) is None:
            known = False
        else:
            _count_outcome(counts, call, succeeded)
            if again and previous and previous.error:
                counts.retry_ok += succeeded
                counts.retry_ok_n += 1
        if call.injected:
            faulted.add(call.tool)
        elif faulted:
            faulted.discard(call.tool)
        previous = call
    if counts.scored:
        counts.recovered_n = counts.errors
    if not (counts.scored and trial.facts.criteria_met):
        counts.recovered = 0
    return not (repeated or counts.own_errors) if known else None


def _count_label(counts: Counts, call: ToolStep, names_tools: bool) -> None:
    if call.schema_ok is not None:
        counts.schema_ok += call.schema_ok
        counts.schema_ok_n += 1
    if (label := call.label) is None:
        return
    if call.args is not None:
        counts.redundant += label == "redundant"
        counts.redundant_n += 1
    if names_tools:
        counts.right_tool += label != "wrong_tool"
        counts.right_tool_n += 1


def _count_outcome(counts: Counts, call: ToolStep, succeeded: bool) -> None:
    if not call.injected:
        counts.own_errors += not succeeded
        counts.own_errors_n += 1
    if call.error:
        counts.errors += 1
        counts.invalid_arguments += call.error.code == "INVALID_ARGUMENT"
    else:
        counts.recovered = counts.errors


def _count_path(counts: Counts, trial: Trial, calls: list[ToolStep]) -> None:
    facts = trial.facts
    counts.right_args, counts.right_args_n = facts.expected_args_met, facts.expected_args
    counts.sourced, counts.sourced_n = facts.identifiers_sourced, facts.identifiers
    if not trial.trace.calls_known:
        return
    counts.required, counts.required_n = facts.required_made, facts.required_calls
    counts.steps, counts.steps_n = len(calls), 1
    if (loops := count_loops(calls)) is not None:
        counts.loops, counts.loops_n = loops, 1
    if facts.expects_no_call:
        counts.abstained, counts.abstained_n = not calls, 1
    if counts.passes and facts.reference_calls is not None:
        counts.path_calls, counts.reference_calls, counts.path_trials = len(calls), facts.reference_calls, 1


def _count_system(counts: Counts, trace: Trace, models: list[ModelStep]) -> None:
    counts.timeouts = trace.ending == "over_time"
    counts.crashes = trace.ending == "crashed"
    counts.model_calls = len(models)
    counts.model_calls_n = bool(models) or trace.ending != "answered"
    for step in models:
        if not step.injected:
            counts.model_errors += step.error is not None
            counts.model_errors_n += 1
    if (seconds := scaled(trace.seconds)) is not None:
        counts.seconds, counts.seconds_n = seconds, 1
    if (cost := scaled(trace.usage.cost_usd)) is not None:
        counts.cost, counts.cost_n = cost, 1
    usage = trace.usage
    if usage.total_tokens is not None:
        counts.tokens, counts.tokens_n = usage.total_tokens, 1
    elif usage.input_tokens is not None and usage.output_tokens is not None:
        counts.tokens, counts.tokens_n = usage.input_tokens + usage.output_tokens, 1


def _same(left: ToolStep, right: ToolStep) -> bool:
    return left.tool == right.tool and left.args == right.args and left.args is not None and same(left.args, right.args)


def count_loops(calls: list[ToolStep]) -> int | None:
    """Counts immediate repetitions of a call or a cycle of calls. None if the arguments were not captured."""
    if len(calls) < 2 or len({call.tool for call in calls}) == len(calls):
        return 0
    if any(call.args is None for call in calls):
        return None
    loops, at = 0, 1
    while at < len(calls):
        period = _period(calls, at)
        loops += period > 1 or (period == 1 and not _first_retry(calls, at))
        at += period or 1
    return loops


def _period(calls: list[ToolStep], at: int) -> int:
    """The length of the shortest run of calls that starts here and has just been made; 0 if there is none."""
    for period in range(1, min(at, len(calls) - at, _MAX_CYCLE) + 1):
        if _same(calls[at - period], calls[at]) and all(
            _same(calls[index - period], calls[index]) for index in range(at + 1, at + period)
        ):
            return period
    return 0


def _first_retry(calls: list[ToolStep], at: int) -> bool:
    if calls[at - 1].error is None:
        return False
    return at == 1 or calls[at - 2].error is None or not _same(calls[at - 2], calls[at])
