"""The obligations that a baseline puts on a run: each of its tasks is still there, and none got worse."""

from collections import defaultdict
from collections.abc import Iterator

from roadtest.analysis.baseline import STEADY_TRIALS
from roadtest.analysis.comparison import PairedRuns
from roadtest.analysis.obligations import broken, met, still_open
from roadtest.analysis.results import WHOLE, Obligation
from roadtest.analysis.suspects import SuspectState
from roadtest.analysis.thresholds import ROUNDING, check_growth
from roadtest.analysis.wording import counted, percent, with_names
from roadtest.core.escape import command
from roadtest.core.run import Run, Tier
from roadtest.core.text import Text
from roadtest.suite.spec.suite import Gates


def baseline_obligations(paired: PairedRuns, run: Run, gates: Gates) -> Iterator[Obligation]:
    """Yields the obligations of a run towards its baseline."""
    slices = list(_slices(paired, run, gates))
    yield from slices
    if not any(each.state == "broken" for each in slices):
        yield from _suspects(paired, run)
    if all(each.state == "met" for each in slices):
        yield from _edited_tasks(paired, run, gates)
    yield from _missing_tasks(paired, run)


def _approve(paired: PairedRuns, run: Run) -> Text:
    """Says how to replace the baseline. A run of a few tasks must not replace it, and a file has to be rewritten."""
    name = paired.name_in(run)
    is_file = name not in ("baseline", paired.baseline.run, paired.baseline.name)
    is_narrow = run.is_partial or run.selection.tier == "smoke"
    line = command("baseline", "latest" if is_narrow else run.id, *(["--out", name] if is_file else []))
    en, zh = ("run the whole suite and ", "运行完整套件并") if is_narrow else ("", "")
    return Text(f"if that is intended, {en}approve a new baseline: {line}", f"如果确属有意，请{zh}批准新的基线：{line}")


def _slices(paired: PairedRuns, run: Run, gates: Gates) -> Iterator[Obligation]:
    """The pass rate of the whole suite, and of each tag, must not fall."""
    if not paired.strata:
        name = paired.baseline.label
        missing = Text(
            f"no unedited task was scored both here and in the baseline {name}",
            f"与基线 {name} 没有共同的、未经修改且已评分的任务",
        )
        yield still_open("no_overlap", missing, _approve(paired, run))
        return
    steady = 0
    for name, change in paired.slices.items():
        assert change.baseline is not None and change.candidate is not None  # every slice has a compared task
        old, new = percent(change.baseline), percent(change.candidate)
        if change.status == "regressed":
            en, zh = ("the pass rate", "整体") if name == WHOLE else (f"the pass rate of {name}", f"{name} 的")
            p = f"p = {change.p_value:.2g}" if (change.p_value or 0) >= 0.001 else "p < 0.001"
            text = Text(f"{en} regressed from {old} to {new} ({p})", f"{zh}通过率从 {old} 退步到 {new}（{p}）")
            yield broken("regression", text)
        elif (progress := paired.progress.get(name)) and progress.state in ("open", "lost"):
            missing = Text(
                f"too few trials were scored to settle the slice {name}", f"已评分的试验太少，无法判定分组 {name}"
            )
            line = paired.settle_command(run, list(progress.tasks))
            yield still_open("regression", missing, Text(f"settle it with: {line}", f"请运行：{line}"))
        elif progress and progress.state == "doubtful":
            missing = Text(
                f"the pass rate of {name} fell from {old} to {new}, which {progress.repeats} repeats did not confirm",
                f"{name} 的通过率从 {old} 降到 {new}，重复 {progress.repeats} 次仍无法确认",
            )
            step = Text(
                "record the baseline with more repeats, or raise --max-repeats",
                "请用更多重复次数重新记录基线，或调高 --max-repeats",
            )
            yield still_open("regression", missing, step)
        elif name == WHOLE and change.baseline - change.candidate > gates.margin + ROUNDING:
            missing = Text(
                f"the pass rate fell from {old} to {new}, beyond the margin of {gates.margin:g}, "
                "and there are too few trials to tell whether that is chance",
                f"通过率从 {old} 降到 {new}，超出容差 {gates.margin:g}，但尚无法排除偶然",
            )
            yield still_open("margin", missing, Text("add repeats to both runs", "请为两次运行都增加重复次数"))
        else:
            steady += 1
    yield met("regression", Text(f"no regression in {counted(steady, 'slice')}", f"{steady} 个分组没有退步"), steady)


def _suspects(paired: PairedRuns, run: Run) -> Iterator[Obligation]:
    """Each suspected break must be cleared."""
    by_state: defaultdict[SuspectState, list[str]] = defaultdict(list)
    for task, state in paired.suspect_states().items():
        by_state[state].append(task)

    def with_counts(tasks: list[str]) -> list[str]:
        return [f"{task} ({paired.fresh[task].passes}/{paired.fresh[task].scored})" for task in tasks]

    edited = set(paired.edited)
    if tasks := [task for task in by_state["confirmed"] if task not in edited]:
        en = f"fresh trials confirm that {counted(len(tasks), 'task')} broke"
        yield broken("break", with_names(en, f"追加试验确认 {len(tasks)} 个任务已失效", with_counts(tasks)), len(tasks))
    if tasks := [task for task in by_state["confirmed"] if task in edited]:
        en, zh = "passed in the baseline, and keeps failing since it was edited", "在基线中通过，修改后持续失败"
        yield still_open("edited", with_names(en, zh, with_counts(tasks)), _approve(paired, run), len(tasks))
    if tasks := by_state["thin_baseline"]:
        en = f"{counted(len(tasks), 'task')} passed in the baseline and kept failing in fresh trials, "
        en += "but the baseline has too few trials to prove a break"
        zh = f"{len(tasks)} 个任务在基线中通过、在追加试验中持续失败，但基线的试验太少，无法证实失效"
        repeats = max(STEADY_TRIALS, 2 * max(paired.baseline.tasks[task].scored for task in tasks))
        step = Text(
            f"fix the agent, or record the baseline with more repeats (--repeats {repeats})",
            f"请修复智能体，或用更多的重复次数（--repeats {repeats}）重新记录基线",
        )
        yield still_open("break", with_names(en, zh, with_counts(tasks)), step, len(tasks))

    # A run that was made against this baseline needs fresh trials of every suspect, so that merging its shards or
    # grading it again is never more lenient than running it. One shard cannot run them, and nor can `compare`.
    untested = by_state["untested"]
    if paired.named_baseline is not None or run.selection.shard is not None:
        untested = paired.suspects.unexplained(untested)
    if tasks := sorted([*untested, *by_state["testing"], *by_state["lost"]]):
        en, zh = "a suspected break needs fresh trials", "疑似失效，需要追加试验才能确认"
        line = paired.settle_command(run, tasks)
        step = Text(f"settle it with: {line}", f"请运行：{line}")
        yield still_open("break", with_names(en, zh, tasks), step, len(tasks))
    if tasks := by_state["cleared"]:
        yield met("break", with_names("fresh trials cleared", "追加试验已排除失效", with_counts(tasks)), len(tasks))
    if tasks := sorted(set(by_state["untested"]) - set(untested)):
        yield met("break", with_names("chance explains the fall of", "这些任务的下降可用偶然解释", tasks), len(tasks))


def _edited_tasks(paired: PairedRuns, run: Run, gates: Gates) -> Iterator[Obligation]:
    """Edited tasks are left out of the comparison, so check that they do not hide a fall or a growth."""
    if not paired.edited:
        return
    hidden = [each.text for each in _slices(paired.with_edited, run, gates) if each.state != "met"]
    limits = zip(check_growth(gates, paired), check_growth(gates, paired.with_edited), strict=True)
    hidden += [whole.text for unedited, whole in limits if unedited.outcome == "met" != whole.outcome]
    if hidden:
        en, zh = f"{hidden[0].en}, if these edited tasks are counted", f"若计入这些已修改的任务，{hidden[0].zh}"
        yield still_open("edited", with_names(en, zh, paired.edited), _approve(paired, run))


def _missing_tasks(paired: PairedRuns, run: Run) -> Iterator[Obligation]:
    """Each task of the baseline must be in the run, unless the selection leaves it out and the suite still has it."""
    in_suite = None if run.suite_tasks is None else set(run.suite_tasks)
    gone, not_run = [], []
    for task, old in paired.baseline.tasks.items():
        if task in paired.candidate.tasks:
            continue
        if in_suite and task not in in_suite and old.digest is not None:
            gone.append(task)
        elif run.selection.shard is None and run.selection.takes(task, old.tags, old.tier or _assumed_tier(run)):
            not_run.append(task)
    if gone:
        en, zh = (
            f"the suite no longer has {counted(len(gone), 'task')} of the baseline",
            f"套件中缺少基线的 {len(gone)} 个任务",
        )
        yield still_open("missing_task", with_names(en, zh, gone), _approve(paired, run), len(gone))
    if not_run:
        n = len(not_run)
        en, zh = f"this run has no trial of {counted(n, 'task')} of the baseline", f"本次运行缺少基线的 {n} 个任务"
        yield still_open("missing_task", with_names(en, zh, not_run), _approve(paired, run), n)
    n = len(paired.strata)
    yield met("baseline", Text(f"{counted(n, 'task')} compared with the baseline", f"已与基线比较 {n} 个任务"), n)


def _assumed_tier(run: Run) -> Tier:
    """The tier of a baseline task that has none recorded: outside the run if the suite is known to have kept it."""
    return "extended" if run.suite_tasks and run.planned is not None else "full"
