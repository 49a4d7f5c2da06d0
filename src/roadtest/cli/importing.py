"""`import`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from roadtest.cli import options
from roadtest.cli.output import note, print_json, say, show_report

if TYPE_CHECKING:
    from roadtest.analysis import Report
    from roadtest.core.text import Text
    from roadtest.ingest.tally import Tally

_GLANCE = ("tool_failure_rate", "loops", "repeated_call_rate", "model_error_rate", "crash_rate", "latency_p50")


def import_traces(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files or folders of traces, gzipped or not.")],
    name: options.NameOption = None,
    suite: options.SuiteOption = None,
    redact: Annotated[
        bool, Option("--redact", help="Store stand-ins for emails, phones, ids, cards and keys.")
    ] = False,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> None:
    """Read traces that were recorded elsewhere, detecting their format, and grade them into a run."""
    from roadtest.api.importing import import_paths

    report, tally = import_paths(paths, name, suite, None, redact=redact)
    for problem in tally.problems:
        note(str(problem))
    if more := tally.bad_records - len(tally.problems):
        note(f"and {more} more bad records")
    if as_json:
        print_json({**report.to_dict(), "import": tally.to_dict()})
    else:
        for line in (_summary(tally), *_glance(report, tally)):
            say(line.say(lang))
        say()
        show_report(report, as_json, lang)


def _summary(tally: "Tally") -> "Text":
    from roadtest.core.text import Text, joined

    formats, plural = ", ".join(tally.formats), "" if tally.added == 1 else "s"
    parts = [Text(f"Imported {tally.added} trace{plural} ({formats})", f"已导入 {tally.added} 条轨迹（{formats}）")]
    rest = (
        (tally.updated, "updated", "条已更新"),
        (tally.duplicates, "already there", "条此前已导入"),
        (tally.bad_records, "unreadable", "条无法读取"),
    )
    return joined(parts + [Text(f"{count} {en}", f"{count} {zh}") for count, en, zh in rest if count], ", ", "，")


def _glance(report: "Report", tally: "Tally") -> Iterator["Text"]:
    """What traces show without any task or rule."""
    from roadtest.core.escape import one_line
    from roadtest.core.text import Text
    from roadtest.report import figures, words

    for name in _GLANCE:
        if (metric := report.metrics.get(name)) and metric.value is not None:
            shown = figures.figure(name, metric)
            yield words.chain("  ", shown.title, words.COLON, shown.badge, " (", shown.basis, ")")
    if (usage := report.agent_usage) and usage.total_tokens:
        cost = "" if usage.cost_usd is None else f" (${usage.cost_usd:,.2f})"
        yield Text(f"  Tokens: {usage.total_tokens:,}{cost}", f"  token 用量：{usage.total_tokens:,}{cost}")
    for (tool, code), count in tally.failures.most_common(3):
        calls, named, error = tally.calls[tool], one_line(tool, 60), one_line(code, 40)
        yield Text(
            f"  {named} failed with {error} in {count} of {calls} calls",
            f"  {named} 调用 {calls} 次，{count} 次报 {error}",
        )
