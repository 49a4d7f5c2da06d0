"""The commands that make a run: `run`, `merge` and `grade`."""

from typing import Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import note, show_report

RecordOption = Annotated[str | None, Option(metavar="FILE", help="Also write the model calls to this file.")]


def run(
    suite: Annotated[str | None, Argument(metavar="SUITE", help="A suite file, its folder, or a task file.")] = None,
    agent: options.AgentOption = None,
    name: options.NameOption = None,
    repeats: Annotated[
        str | None, Option(metavar="N|auto", help="Trials of each phrasing; by default the suite's.")
    ] = None,
    max_repeats: Annotated[int | None, Option(help="The most repeats that `auto` gives a task; by default 20.")] = None,
    tier: options.TierOption = None,
    tag: options.TagOption = None,
    task: options.TaskOption = None,
    trial: Annotated[list[str] | None, Option(help="Only this trial, as a report names it. May be repeated.")] = None,
    failed: Annotated[str | None, Option(metavar="RUN", help="Only the tasks that did not pass in this run.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the world and `session.seed`; by default 0.")] = None,
    baseline: Annotated[str | None, Option(metavar="RUN", help="Compare with this run or baseline file.")] = None,
    resume: Annotated[str | None, Option(metavar="RUN", help="Run the trials that this run still needs.")] = None,
    record: RecordOption = None,
    replay: Annotated[
        str | None, Option(metavar="RUN|FILE", help="Reuse its replies while requests are equal.")
    ] = None,
    offline: Annotated[bool, Option("--offline", help="With --replay: make no live model call.")] = False,
    version: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A version to record.")] = None,
    concurrency: options.ConcurrencyOption = None,
    workers: Annotated[int | None, Option(help="Worker processes; by default one a core, up to 4.")] = None,
    max_cost: Annotated[float | None, Option(metavar="USD", help="Stop once this much is spent.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    shard: Annotated[str | None, Option(metavar="N/M", help="Run one of M parts, to `merge` afterwards.")] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Run an agent on a suite's tasks, then grade, store and gate. Exits 0 passed, 1 blocked, 3 undecided."""
    from roadtest.core.escape import command
    from roadtest.core.run import Selection
    from roadtest.runner.config import ExecutionOptions, PoolConfig, RunConfig, parse_repeats, parse_shard
    from roadtest.runner.controller import Interrupted
    from roadtest.runner.running import resume_run, start_run
    from roadtest.ui.cli.progress import Progress
    from roadtest.ui.report.notify import notify

    selection = Selection(tier=tier, tags=tag or [], tasks=task or [], trials=trial or [])
    selection.shard = None if shard is None else parse_shard(shard)
    execution = ExecutionOptions(
        PoolConfig(concurrency, workers, cluster), max_cost, replay=replay, offline=offline, record=record
    )
    config = RunConfig(
        agent=agent,
        name=name,
        selection=selection,
        repeats=None if repeats is None else parse_repeats(repeats),
        max_repeats=max_repeats,
        seed=seed,
        baseline=baseline,
        failed=failed,
        versions=_parse_versions(version or []),
        execution=execution,
    )
    try:
        with Progress() as progress:
            if resume is None:
                report = start_run(suite or ".", config, progress, notify)
            else:
                report = resume_run(resume, suite, config, progress, notify)
    except Interrupted as stop:
        note(f"{stop}. To finish: {command('run', '--resume', stop.run.id)}")
        raise
    show_report(report, as_json, lang)
    return report.exit_code


def _parse_versions(versions: list[str]) -> dict[str, str]:
    from roadtest.core.errors import InputError

    if wrong := [each for each in versions if "=" not in each.strip("=")]:
        raise InputError(f"--version takes NAME=VALUE, such as prompt=v7, not {wrong[0]!r}")
    return dict(each.split("=", 1) for each in versions)


def merge(
    shards: Annotated[list[str], Argument(metavar="SHARD...", help="Runs in this store, or other stores' files.")],
    name: options.NameOption = None,
    baseline: Annotated[str | None, Option(metavar="RUN", help="Compare with this run or baseline file.")] = None,
    record: RecordOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Join the parts that `run --shard` made into one run, and gate it."""
    from roadtest.runner import merging

    report = merging.merge(shards, name=name, baseline=baseline, record=record)
    show_report(report, as_json, lang)
    return report.exit_code


def grade(
    run: options.RunArgument = "latest",
    suite: options.SuiteOption = None,
    name: options.NameOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Grade a stored run again by the suite as it is now, into a new run. Exits 0 passed, 1 blocked, 3 undecided."""
    from roadtest.release import regrading

    report = regrading.grade(run, suite=suite, name=name)
    show_report(report, as_json, lang)
    return report.exit_code
