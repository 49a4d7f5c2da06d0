"""Warnings that a run or a baseline has too few trials to decide what its gates ask."""

import math
from collections.abc import Iterator

from roadtest.analysis.baseline import STEADY_TRIALS, Baseline
from roadtest.analysis.comparison import slice_members
from roadtest.analysis.formulas import PHRASING_REPEATS
from roadtest.analysis.metrics import trials_needed
from roadtest.analysis.results import WHOLE, Gate
from roadtest.analysis.significance import REGRESSION_ALPHA, Stratum, detectable_drop
from roadtest.analysis.thresholds import ROUNDING, left_out, selects, subject
from roadtest.analysis.wording import counted, percent, with_names
from roadtest.core.run import Run, TaskInfo
from roadtest.core.text import Text
from roadtest.suite.spec.suite import Gates


def sample_size_warnings(run: Run, baseline: Baseline | None = None) -> list[Text]:
    """Returns warnings about a planned run that has too few trials for its thresholds or its baseline."""
    gates = Gates.model_validate(run.gates)
    return [
        *_for_thresholds(run, gates),
        *(_for_comparison(run, baseline, gates) if baseline and run.max_repeats is None else ()),
    ]


def planned_repeats(info: TaskInfo, gates: Gates, *, in_baseline: bool) -> int:
    """The repeats that a task gets under `--repeats auto`, whatever its results."""
    trials = [1 if in_baseline else STEADY_TRIALS * info.utterances]
    if info.must_pass:
        room_for_a_failure = math.ceil(1 / (1 - info.must_pass) - ROUNDING) if info.must_pass < 1 else 0
        trials += [STEADY_TRIALS * info.utterances, room_for_a_failure]
    for threshold in gates.thresholds:
        if selects(threshold, info.tags, info.tier):
            trials.append(trials_needed(threshold.metric) or 0)
            trials.append(PHRASING_REPEATS * info.utterances if threshold.metric == "phrasing_gap" else 0)
    return math.ceil(max(trials) / info.utterances)


def _for_thresholds(run: Run, gates: Gates) -> Iterator[Text]:
    for threshold in gates.thresholds:
        tasks = [info for info in run.tasks.values() if selects(threshold, info.tags, info.tier)]
        if not tasks or left_out(threshold, run, has_trials=False):
            continue
        what, fewest = subject(threshold), min(info.planned for info in tasks)
        if (k := trials_needed(threshold.metric)) and fewest < k:
            yield Text(
                f"this run cannot pass: {what.en} needs {k} trials of each task, and some have {fewest}; "
                f"use --repeats {k}",
                f"本次运行无法通过：{what.zh}要求每个任务有 {k} 次试验，有的任务只有 {fewest} 次；请使用 --repeats {k}",
            )
        elif threshold.metric == "phrasing_gap" and not any(
            info.utterances > 1 and info.planned >= info.utterances * PHRASING_REPEATS for info in tasks
        ):
            yield Text(
                f"this run cannot pass: {what.en} needs a task with two phrasings, and --repeats {PHRASING_REPEATS}",
                f"本次运行无法通过：{what.zh}需要有两种问法的任务，并使用 --repeats {PHRASING_REPEATS}",
            )


def _for_comparison(run: Run, baseline: Baseline, gates: Gates) -> Iterator[Text]:
    strata = {
        task: Stratum(baseline.tasks[task].passes, baseline.tasks[task].scored, 0, info.planned)
        for task, info in sorted(run.tasks.items())
        if info.planned and baseline.holds(task, info)
    }
    if not strata:
        yield Text(
            f"this run cannot pass: it has no unedited task in common with the baseline {baseline.label}",
            f"本次运行无法通过：与基线 {baseline.label} 没有共同的、未经修改的任务",
        )
        return
    members = slice_members({task: run.tasks[task].tags for task in strata})
    drops = {
        name: detectable_drop([strata[task] for task in tasks], REGRESSION_ALPHA / len(members))
        for name, tasks in members.items()
    }
    if (drop := drops.pop(WHOLE)) is None:
        yield Text(
            "too few trials to confirm any drop against the baseline; add repeats to both runs",
            "试验太少，相对基线的任何下降都无法确认；请为两次运行都增加重复次数",
        )
        return
    if drop > gates.margin:
        yield Text(
            f"only a drop of {percent(drop)} or more against the baseline can be confirmed; add repeats to see less",
            f"相对基线至少下降 {percent(drop)} 才能确认；要发现更小的下降，请增加重复次数",
        )
    if blind := [name for name, each in drops.items() if each is None]:
        yield with_names(
            "too few trials to confirm any drop in these tags", "试验太少，这些标签的任何下降都无法确认", blind
        )


def baseline_warnings(baseline: Baseline, gate: Gate) -> list[Text]:
    """Returns warnings about a run that is to be the baseline: it failed its own gate, or has few trials."""
    warnings = []
    if gate.reasons:
        why = gate.reasons[0].text
        en = f"this run did not pass its gate ({why.en}), and as a baseline it excuses its failed tasks"
        warnings.append(Text(en, f"这次运行没有通过门禁（{why.zh}），作为基线后，其中已失败的任务不再阻止发布"))
    if thin := [task for task, each in baseline.tasks.items() if each.scored < STEADY_TRIALS]:
        en = (
            f"fewer than {STEADY_TRIALS} scored trials in {counted(len(thin), 'task')}, "
            f"so a break there may be left undecided (use --repeats {STEADY_TRIALS})"
        )
        zh = f"{len(thin)} 个任务的试验不足 {STEADY_TRIALS} 次，失效时可能无法判定（请使用 --repeats {STEADY_TRIALS}）"
        warnings.append(with_names(en, zh, thin))
    return warnings
