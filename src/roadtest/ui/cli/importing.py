"""The `import` command."""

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
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Read traces that were recorded elsewhere, detecting their format, and grade them into a run."""
    from roadtest.production.importing import import_paths

    report, summary = import_paths(paths, name, suite, None, redact=redact)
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
