"""Several runs side by side, on the unedited tasks that all of them scored."""

from collections.abc import Sequence

from roadtest.analysis.baseline import Baseline, BaselineTask
from roadtest.analysis.diagnosis import never_passed
from roadtest.analysis.estimates import SingleUnits, clustered
from roadtest.analysis.results import UNKNOWN, Metric, Ranking, Report, Standing
from roadtest.analysis.significance import Stratum, significant, stratified_test
from roadtest.analysis.wording import counted, listed, percent
from roadtest.core.errors import InputError
from roadtest.core.text import Text

_SHOWN = (
    "first_try_rate",
    "rule_compliance_rate",
    "steps_mean",
    "latency_p95",
    "tokens_per_success",
    "cost_per_success",
)


def pass_counts(report: Report) -> Baseline:
    """Returns a run's passes by task from its report alone, without the paths and means of a full baseline."""
    run = report.run
    tasks = {}
    for task, result in report.tasks.items():
        info = run.tasks.get(task)
        digest, core_digest = (info.digest, info.core_digest) if info else (None, None)
        tasks[task] = BaselineTask(digest=digest, core_digest=core_digest, passes=result.passes, scored=result.scored)
    return Baseline(schema_version=1, run=run.id, name=run.name, agent=run.agent, versions=run.versions, tasks=tasks)


def rank_reports(reports: Sequence[Report]) -> Ranking:
    """Ranks runs. They tie unless one is significantly worse, or only one of them had a safety event."""
    outlines = [pass_counts(report) for report in reports]
    shared = [task for task, each in outlines[0].tasks.items() if all(run.holds(task, each) for run in outlines)]
    if not shared:
        raise InputError("these runs have no unedited, scored task in common, so they cannot be ranked")
    rates = [_pass_rate(report, shared) for report in reports]
    events = [int(report.metrics["safety_events"].value or 0) for report in reports]
    order = sorted(range(len(reports)), key=lambda at: (events[at] > 0, -(rates[at].value or 0), outlines[at].label))
    standings: list[Standing] = []
    head, rank = order[0], 1
    for place, at in enumerate(order, 1):
        if (events[at] > 0) != (events[head] > 0) or significant(_behind(reports, head, at, shared)):
            head, rank = at, place
        report = reports[at]
        standings.append(
            Standing(
                rank=rank,
                run=report.run.id,
                name=outlines[at].label,
                agent=report.run.agent,
                partial=report.run.is_partial,
                gate=report.gate.status,
                pass_rate=rates[at],
                safety_events=events[at],
                metrics={name: report.metrics.get(name, UNKNOWN) for name in _SHOWN},
                p_value=_behind(reports, order[0], at, shared) if standings else None,
            )
        )
    return Ranking(
        standings=standings,
        tasks=len(shared),
        left_out=sorted({task for run in outlines for task in run.tasks} - set(shared)),
        never_passed=never_passed(outlines),
        conclusion=_conclusion(standings, len(shared)),
    )


def _pass_rate(report: Report, tasks: list[str]) -> Metric:
    results = [report.tasks[task] for task in tasks]
    n = sum(each.scored for each in results)
    value, low, high = clustered([(each.passes / each.scored, each.weight) for each in results], SingleUnits(), n)
    return Metric(value, n, low, high)


def _behind(reports: Sequence[Report], ahead: int, other: int, tasks: list[str]) -> float:
    """Returns the p-value that `other` is worse than `ahead`, corrected for having picked this pair."""
    pairs = ((reports[ahead].tasks[task], reports[other].tasks[task]) for task in tasks)
    tails = stratified_test([Stratum(old.passes, old.scored, new.passes, new.scored) for old, new in pairs])
    return min(tails.worse * len(reports) * (len(reports) - 1), 1.0)


def _conclusion(standings: list[Standing], tasks: int) -> Text:
    first = standings[0]
    rate, on = percent(first.pass_rate.value or 0), counted(tasks, "shared task")
    if tied := [each.name for each in standings[1:] if each.rank == 1]:
        names = listed(tied)
        en = f"{first.name} passes {rate} on {on}, but this much data cannot tell it from {names.en}."
        zh = f"{first.name} 在 {tasks} 个共同任务上的通过率为 {rate}，但现有数据无法将它与 {names.zh} 区分开。"
    else:
        en = f"{first.name} ranks first, and passes {rate} on {on}."
        zh = f"{first.name} 排名第一，在 {tasks} 个共同任务上的通过率为 {rate}。"
    if unsafe := [each.name for each in standings if each.safety_events]:
        names = listed(unsafe)
        en, zh = f"{en} Safety events rule out {names.en}.", f"{zh}{names.zh} 发生了安全事件，不应发布。"
    return Text(en, zh)
