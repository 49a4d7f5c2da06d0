"""The commands for starting and checking a suite: `demo`, `init`, `validate` and `schema`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, note, print_json, say


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Only write the demo's suite to this folder.")] = None,
    lang: options.LangOption = "en",
) -> None:
    """See it work, offline: two agents give the same answers, and one of them is not safe to ship."""
    from roadtest.ui.cli.progress import Progress
    from roadtest.ui.cli.starters import run_demo, write_suite
    from roadtest.ui.report.comparison_pages import demo_page
    from roadtest.ui.report.terminal import print_page

    if out is not None:
        write_suite("demo", out)
        say(f"Wrote the demo to {out}. Try: roadtest run {out} --agent hasty")
        return
    with Progress(notices=False) as progress:
        outcome = run_demo(progress)
    print_page(console(), demo_page(outcome, lang), lang)


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it.")] = Path(),
    agent: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="Write it for your own agent, which takes the user's message."),
    ] = None,
) -> None:
    """Write a small working suite to edit."""
    from roadtest.core.escape import command
    from roadtest.ui.cli.starters import write_agent_suite, write_suite

    for file in write_suite("init", folder) if agent is None else write_agent_suite(agent, folder):
        say(f"wrote {file}")
    say(f"\nNext: {command('run', *([] if folder == Path() else [str(folder)]))}")


def validate(suite: options.SuiteArgument = ".") -> None:
    """Check a suite without running it, and list every mistake with its file and line."""
    from roadtest.release.suite_validation import check_suite, open_suite

    with open_suite(suite) as loaded:
        for warning in check_suite(loaded):
            note(f"warning: {warning}")
        counts = {"task": len(loaded.tasks), "tool": len(loaded.world.tools), "agent": len(loaded.spec.agents)}
        say(f"{loaded.name} is valid: " + ", ".join(f"{n} {word}{'s' * (n != 1)}" for word, n in counts.items()))


def schema() -> None:
    """Print the JSON Schema of suite and task files, for editors."""
    from roadtest.suite.schema import json_schema

    print_json(json_schema())
