"""The commands that read stored runs: `runs`, `show`, `report`, `export` and `prune`."""

from typing import Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, note, print_json, say, show_report, stdout


def runs(
    limit: Annotated[int, Option(min=1, help="How many of the newest.")] = 20,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """List runs, with their pass rate over time."""
    from roadtest.release import history
    from roadtest.ui.report.comparison_pages import history_page
    from roadtest.ui.report.terminal import print_page

    reports = history.runs(limit=limit)
    if as_json:
        keys = ("schema_version", "run", "planned", "scored", "verdicts", "metrics", "gate")
        wholes = (report.to_dict() for report in reports)
        print_json([{key: whole[key] for key in keys} for whole in wholes])
    elif reports:
        print_page(console(), history_page(reports), lang)
    else:
        say("There are no runs yet.")


def show(
    run: options.RunArgument = "latest",
    trial: Annotated[
        str | None, Argument(metavar="TRIAL", help="A trial's id, or a task's for its first failed trial.")
    ] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Show one run in full, or one trial step by step."""
    from roadtest.release.history import report_of
    from roadtest.store import Store
    from roadtest.ui.report.run_pages import trial_page
    from roadtest.ui.report.terminal import print_page

    with Store(create=False) as store:
        found = store.find(run)
        if trial is None:
            show_report(report_of(store, found), as_json, lang, full=True)
        elif as_json:
            print_json(store.trial(found, trial))
        else:
            print_page(console(), trial_page(found, store.trial(found, trial)), lang)


def export(run: options.RunArgument = "latest") -> None:
    """Print a line of JSON for each trial of a run. `import` reads it back."""
    from roadtest.production.exporting import export_lines
    from roadtest.store import Store

    with Store(create=False) as store:
        for line in export_lines(store, store.find(run)):
            print(line.decode(), file=stdout())


def prune(
    keep: Annotated[int | None, Option(min=0, metavar="N", help="Keep the newest N runs.")] = None,
    older_than: Annotated[float | None, Option(min=0, metavar="DAYS", help="Keep runs newer than this.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Remove old runs. The baseline, labelled runs and live traffic stay."""
    from roadtest.release import history

    outcome = history.prune(keep, older_than, dry_run=dry_run)
    for run, reason in outcome.spared:
        say(f"kept {run.id} {run.name or ''}: {reason}")
    for run in outcome.removed:
        say(f"{'would remove' if dry_run else 'removed'} {run.id} {run.name or ''}".rstrip())
    if not outcome.removed:
        say("There is nothing to remove.")


def report(
    run: options.RunArgument = "latest",
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="text, json, md, html, junit, csv, prometheus, or one that a plugin adds. "
            "By default, what the suffix of --out says, or else text.",
        ),
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Also slice by a metadata key, `turns`, `context` or `version`. May be repeated."),
    ] = None,
    lang: options.LangOption = "en",
) -> None:
    """Write a run's report for people, CI or Prometheus. Exits 0 whatever the decision."""
    from roadtest.ui.report.formats import write_report

    to_file = out not in (None, "-")
    write_report(run, out=str(out) if to_file else stdout(), format=format, lang=lang, by=by or ())
    if to_file:
        note(f"Wrote {out}")
