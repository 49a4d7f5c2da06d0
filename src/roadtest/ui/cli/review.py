"""The commands for people's labels and the judge: `calibrate`, `labels` and `prefer`."""

from typing import Annotated, Literal

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, note, print_json, say, stdout


def calibrate(
    source: Annotated[
        str, Argument(metavar="FILE|RUN", help="A labelled run, or a sheet with `item`, `human` and `judge`.")
    ] = "latest",
    of: Annotated[
        Literal["judge", "rules", "verdict"] | None,
        Option(help="Whose verdicts. By default the judge's, if the run has one."),
    ] = None,
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="First grade the labelled set again, by this suite.")
    ] = None,
    positive: Annotated[str | None, Option(metavar="LABEL", help="Which of a sheet's two labels is a pass.")] = None,
    min_labels: Annotated[int | None, Option(help="By default 50.")] = None,
    min_agreement: Annotated[float | None, Option(help="By default 0.8.")] = None,
    min_kappa: Annotated[float | None, Option(help="By default 0.6.")] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Record the calibration here, to commit for CI.")] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Compare automatic verdicts with people's labels. Exits 1 if they are not to be trusted."""
    from roadtest.production.review.calibrate import calibrate as run_calibration
    from roadtest.ui.report.judge_pages import calibration_page
    from roadtest.ui.report.terminal import print_page

    given = {"min_labels": min_labels, "min_agreement": min_agreement, "min_kappa": min_kappa}
    trust = {key: value for key, value in given.items() if value is not None}
    result = run_calibration(source, of=of, suite=suite, positive=positive, trust=trust, out=out)
    if as_json:
        print_json(result.to_dict())
    else:
        print_page(console(), calibration_page(result), lang)
    if out is not None:
        note(f"Wrote {out}. A suite uses it as `judge.calibration`.")
    return result.exit_code


def labels(
    run: options.RunArgument = "latest",
    out: Annotated[str | None, Option(metavar="FILE", help="Write them here, not to standard output.")] = None,
    sheet: Annotated[str | None, Option("--import", metavar="FILE", help="Store the labels in this sheet.")] = None,
    reviewer: Annotated[str, Option(metavar="NAME", help="For imported rows that name nobody.")] = "",
) -> None:
    """Export people's labels of a run as CSV, or import them."""
    import io
    from pathlib import Path

    from roadtest.core.errors import InputError
    from roadtest.production.review.label_sheets import export_labels, import_labels

    if sheet is not None and out is not None:
        raise InputError("give either --import or --out")
    if sheet is not None:
        done = import_labels(run, sheet, reviewer=reviewer)
        blank = f"; rows with no label: {done.blank}" if done.blank else ""
        say(f"Labels: {done.added} added, {done.changed} changed, {done.unchanged} unchanged{blank}.")
        if done.outdated:
            say(
                f"Rows left out, as their labels were changed or deleted after the download: {done.outdated}. "
                "To store such a row, clear its labelled_at."
            )
    elif out is None:
        export_labels(run, stdout())
    else:
        count = export_labels(run, text := io.StringIO())  # first, so that a failure leaves an older file whole
        Path(out).write_text(text.getvalue(), encoding="utf-8", newline="")
        note(f"Labels written to {out}: {count}")


def prefer(
    base: Annotated[str, Argument(metavar="BASE", help="A run.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="The run to compare with it.")] = "latest",
    rubric: Annotated[
        str | None, Option(metavar="TEXT", help="What makes one better. By default, helpfulness.")
    ] = None,
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="Use this suite's judge, not the candidate's.")
    ] = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Ask the judge which of two runs did better, in both orders. Exits 3 if it gave no answer."""
    from roadtest.production.review import preference
    from roadtest.ui.report.judge_pages import preference_page
    from roadtest.ui.report.terminal import print_page

    result = preference.prefer(base, candidate, rubric=rubric, suite=suite)
    if as_json:
        print_json(result.to_dict())
    else:
        print_page(console(), preference_page(result), lang)
    return result.exit_code
