"""`report`."""

from typing import Annotated

from typer import Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import note, stdout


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
    from roadtest.ui.report.writing import write_report

    to_file = out not in (None, "-")
    write_report(run, out=str(out) if to_file else stdout(), format=format, lang=lang, by=by or ())
    if to_file:
        note(f"Wrote {out}")
