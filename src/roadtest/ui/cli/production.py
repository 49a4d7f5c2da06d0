"""The commands for production traces: `import`, `serve`, `triage` and `promote`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, note, print_json, say

if TYPE_CHECKING:
    from roadtest.analysis import Report
    from roadtest.core.text import Lang, Text
    from roadtest.production.importing import ImportSummary

_HIGHLIGHTED_METRICS = (
    "tool_failure_rate",
    "loops",
    "repeated_call_rate",
    "model_error_rate",
    "crash_rate",
    "latency_p50",
)


def import_traces(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files or folders of traces, gzipped or not.")],
    name: options.NameOption = None,
    suite: options.SuiteOption = None,
    redact: Annotated[
        bool, Option("--redact", help="Store pseudonyms for emails, phones, ids, cards and keys.")
    ] = False,
    format: Annotated[
        str | None, Option("--format", metavar="NAME", help="Try only this format, or an importer as module:object.")
    ] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Read traces that were recorded elsewhere, detecting their format, and grade them into a run."""
    from roadtest.production.importing import import_paths

    report, summary = import_paths(paths, name, suite, None, redact=redact, format=format)
    for problem in summary.problems:
        note(str(problem))
    if more := summary.bad_records - len(summary.problems):
        note(f"and {more} more bad records")
    if as_json:
        print_json({**report.to_dict(), "import": summary.to_dict()})
    else:
        for line in (_counts_line(summary), *_highlights(report, summary)):
            say(line.say(lang))
        say()
        _print_findings(report, lang)


def _print_findings(report: "Report", lang: "Lang") -> None:
    """Print the report without the gate's decision, which the exit status would not match, and say how to get one."""
    from roadtest.core.escape import command
    from roadtest.core.text import Text
    from roadtest.ui.report.run_pages import run_page
    from roadtest.ui.report.terminal import print_page

    print_page(console(), run_page(report, decision=False), lang)
    gate = command("gate", report.run.name or report.run.id)
    say()
    say(Text(f"For a release decision, run: {gate}", f"如需发布结论，请运行：{gate}").say(lang))


def _counts_line(summary: "ImportSummary") -> "Text":
    from roadtest.core.text import Text, joined

    formats, plural = ", ".join(summary.formats), "" if summary.added == 1 else "s"
    parts = [Text(f"Imported {summary.added} trace{plural} ({formats})", f"已导入 {summary.added} 条轨迹（{formats}）")]
    rest = (
        (summary.updated, "updated", "条已更新"),
        (summary.duplicates, "already there", "条此前已导入"),
        (summary.bad_records, "unreadable", "条无法读取"),
    )
    return joined(parts + [Text(f"{count} {en}", f"{count} {zh}") for count, en, zh in rest if count], ", ", "，")


def _highlights(report: "Report", summary: "ImportSummary") -> Iterator["Text"]:
    """Yield what the traces show without any task or rule: failures, loops, latency and tokens."""
    from roadtest.core.escape import one_line
    from roadtest.core.text import Text
    from roadtest.ui.report import figures, words

    for name in _HIGHLIGHTED_METRICS:
        if (metric := report.metrics.get(name)) and metric.value is not None:
            shown = figures.figure(name, metric)
            yield words.chain("  ", shown.title, words.COLON, shown.badge, " (", shown.basis, ")")
    if (usage := report.agent_usage) and usage.total_tokens:
        cost = "" if usage.cost_usd is None else f" (${usage.cost_usd:,.2f})"
        yield Text(f"  Tokens: {usage.total_tokens:,}{cost}", f"  token 用量：{usage.total_tokens:,}{cost}")
    for (tool, code), count in summary.failures.most_common(3):
        calls, named, error = summary.calls[tool], one_line(tool, 60), one_line(code, 40)
        yield Text(
            f"  {named} failed with {error} in {count} of {calls} calls",
            f"  {named} 调用 {calls} 次，{count} 次报 {error}",
        )


if TYPE_CHECKING:
    from roadtest.ui.server.site import Site


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 4318,
    host: Annotated[str, Option(help="The address to listen on. Beyond loopback it needs a token.")] = "127.0.0.1",
    suite: options.SuiteOption = None,
    token: Annotated[str | None, Option(envvar="ROADTEST_TOKEN", help="What every request must carry.")] = None,
    settle: Annotated[
        float, Option(min=0.1, max=3600, metavar="SECONDS", help="The silence after which a trace is over.")
    ] = 10,
    keep_spans: Annotated[
        float, Option(min=0.1, max=1e6, metavar="HOURS", help="How long a silent conversation can still be continued.")
    ] = 24,
    lang: options.LangOption = "en",
) -> None:
    """Serve the viewer and the review queue, receive production traces, and expose /metrics."""
    from roadtest.production.live.receiver import Timing
    from roadtest.ui.server import app
    from roadtest.ui.server.site import Settings

    timing = Timing(settle, keep_spans * 3600)
    app.serve(Settings(host=host.strip("[]"), port=port, token=token, lang=lang, timing=timing), suite, _announce)


def _announce(site: "Site") -> None:
    from roadtest.ui.server.app import address

    url, suite = address(site.settings), site.suite
    say(f"Viewer   {url}/{' (sign in with the token)' if site.settings.token else ''}")
    say(f"Traces   POST {url}/v1/traces (OTLP/HTTP), into the run `live`")
    say(f"Signals  POST {url}/v1/signals")
    say(f"Metrics  {url}/metrics")
    say(f"Rules    {len(suite.spec.rules)}, from {suite.path}" if suite else "Rules    none; give a suite with --suite")
    say(f"Store    {site.store.database.name}")


def triage(
    run: options.RunArgument = "latest",
    sample: Annotated[int | None, Option(min=1, help="Also draw this many ordinary traces, by stratum.")] = None,
    seed: Annotated[int, Option(help="The same seed draws the same sample.")] = 0,
    limit: Annotated[int, Option(min=1, help="How many clusters to show. JSON has them all.")] = 10,
    since: Annotated[str | None, Option(metavar="TIME", help="From this time, or this long ago, such as 7d.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to this time, or this long ago.")] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Group a run's bad cases, largest group first, each with a trial to promote."""
    from roadtest.production.triage import commands
    from roadtest.ui.report.terminal import print_page
    from roadtest.ui.report.triage_pages import triage_page

    found = commands.triage(run, sample=sample, seed=seed, since=since, until=until)
    if as_json:
        print_json(found.to_dict())
    else:
        print_page(console(), triage_page(found, limit), lang)


def promote(
    run: options.RunArgument,
    trial: Annotated[str, Argument(metavar="TRIAL", help="A trial's id, or a task's for its first failed trial.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the task file.")] = "tasks/badcases",
    suite: options.SuiteOption = None,
    expect: Annotated[
        list[str] | None,
        Option(metavar="CHECK", help="What should have happened, as in 'called: refund'. May be repeated."),
    ] = None,
    expect_call: Annotated[list[str] | None, Option(metavar="TOOL", help="It should have called this tool.")] = None,
    expect_no_call: Annotated[list[str] | None, Option(metavar="TOOL", help="It should not have called it.")] = None,
    expect_text: Annotated[list[str] | None, Option(metavar="TEXT", help="It should have said this.")] = None,
    expect_no_text: Annotated[list[str] | None, Option(metavar="TEXT", help="It should not have said this.")] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="FIELD", help="Keep the values of this field or tool, unless they are personal."),
    ] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Turn a trial into a task. Exit 1, and no file, if the recorded behaviour would pass it."""
    from roadtest.production.triage import commands
    from roadtest.production.triage.expectations import expectation
    from roadtest.ui.report.terminal import print_page
    from roadtest.ui.report.triage_pages import promotion_page

    given = {"called": expect_call, "not_called": expect_no_call, "says": expect_text, "not_says": expect_no_text}
    checks = [*(expect or ()), *(expectation(kind, value) for kind, values in given.items() for value in values or ())]
    promoted = commands.promote(run, trial, out=out, suite=suite, expect=checks, keep=keep or (), lang=lang)
    if as_json:
        print_json(promoted.to_dict())
    else:
        print_page(console(), promotion_page(promoted), lang)
    return 0 if promoted.file else 1
