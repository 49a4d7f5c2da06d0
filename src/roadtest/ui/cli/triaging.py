"""`triage` and `promote`."""

from typing import Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, print_json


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
    from roadtest.production.triage import triaging
    from roadtest.ui.report.terminal import print_page
    from roadtest.ui.report.triage_pages import triage_page

    found = triaging.triage(run, sample=sample, seed=seed, since=since, until=until)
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
    from roadtest.production.triage import triaging
    from roadtest.production.triage.expectations import expectation
    from roadtest.ui.report.terminal import print_page
    from roadtest.ui.report.triage_pages import promotion_page

    given = {"called": expect_call, "not_called": expect_no_call, "says": expect_text, "not_says": expect_no_text}
    checks = [*(expect or ()), *(expectation(kind, value) for kind, values in given.items() for value in values or ())]
    promoted = triaging.promote(run, trial, out=out, suite=suite, expect=checks, keep=keep or ())
    if as_json:
        print_json(promoted.to_dict())
    else:
        print_page(console(), promotion_page(promoted), lang)
    return 0 if promoted.file else 1
