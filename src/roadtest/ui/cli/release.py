"""The commands that decide a release: `baseline`, `compare`, `gate`, `rank` and `online`."""

from typing import Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, note, print_json, say, show_report

WholeRunArgument = Annotated[
    str | None, Argument(metavar="RUN", help="An id, a name or `latest`. By default, the last whole run.")
]
GatesOption = Annotated[
    str | None, Option("--suite", metavar="SUITE", help="Use this suite's gates, not those stored with the run.")
]


def baseline(
    run: WholeRunArgument = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Also write it to this file, to commit for CI.")] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Approve a run as the baseline that later runs are compared with."""
    from roadtest.core.escape import command
    from roadtest.core.text import Text
    from roadtest.release import gating

    approval = gating.baseline(run, out=out)
    for warning in approval.warnings:
        note(f"warning: {warning.say(lang)}")
    if as_json:
        print_json(approval.to_dict())
        return
    name, use = approval.run.name or approval.run.id, command("run", "--baseline", out or "baseline")
    say(Text(f"{name} is now the baseline. To use it: {use}", f"已将 {name} 设为基线。使用方法：{use}").say(lang))


def compare(
    base: Annotated[str, Argument(metavar="BASE", help="A run, or a baseline file.")],
    candidate: Annotated[
        str | None, Argument(metavar="CANDIDATE", help="The run to gate. By default, the last whole run.")
    ] = None,
    suite: GatesOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Compare a run with a baseline, and gate it. Exits 0 passed, 1 blocked, 3 undecided."""
    from roadtest.release import gating
    from roadtest.ui.report.comparison_pages import comparison_page
    from roadtest.ui.report.terminal import print_page

    report = gating.gate(candidate, suite=suite, baseline=base)
    comparison = report.comparison
    assert comparison is not None  # a report has one whenever it has a baseline
    if as_json:
        print_json(comparison.to_dict())
        if comparison.settle_command:
            note(f"To settle the suspected breaks with fresh trials: {comparison.settle_command}")
    else:
        print_page(console(), comparison_page(comparison, report.run), lang)
    return report.exit_code


def gate(
    run: WholeRunArgument = None,
    suite: GatesOption = None,
    baseline: Annotated[str | None, Option(metavar="RUN", help="Against this run or file, not its own.")] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Gate a stored run. Exits 0 passed, 1 blocked, 3 undecided."""
    from roadtest.release import gating

    report = gating.gate(run, suite=suite, baseline=baseline)
    show_report(report, as_json, lang)
    return report.exit_code


def rank(
    runs: Annotated[list[str], Argument(metavar="RUN RUN...", help="Two or more runs, such as one for each agent.")],
    suite: GatesOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Rank several runs side by side, on the tasks that they share."""
    from roadtest.release import gating
    from roadtest.ui.report.comparison_pages import ranking_page
    from roadtest.ui.report.terminal import print_page

    ranking = gating.rank(*runs, suite=suite)
    if as_json:
        print_json(ranking.to_dict())
    else:
        print_page(console(), ranking_page(ranking), lang)


def online(
    run: options.RunArgument = "live",
    window: Annotated[str | None, Option(metavar="LENGTH", help="Split time by this, such as 6h or 1d.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="From this time, or this long ago, such as 7d.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to this time, or this long ago.")] = None,
    compare: Annotated[
        tuple[str, str] | None,
        Option(metavar="OLD NEW", help="Test NEW: exits 0 if not worse, 1 if worse, 3 if too early to tell."),
    ] = None,
    margin: Annotated[float, Option(help="A rate is not worse once shown to rise by less than this.")] = 0.05,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Show production traffic by version and time, and test a canary against the version before it."""
    from roadtest.production.online import online as measure_traffic
    from roadtest.ui.report.online import online_page
    from roadtest.ui.report.terminal import print_page

    report = measure_traffic(run, window=window, since=since, until=until, compare=compare, margin=margin)
    if as_json:
        print_json(report.to_dict())
    else:
        print_page(console(), online_page(report), lang)
    return report.exit_code
