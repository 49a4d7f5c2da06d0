"""The table of commands, and the exit statuses that they share."""

import sys
import traceback
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from roadtest.ui.cli import history, probes, production, release, review, running, suites
from roadtest.ui.cli.output import note, reserved_stdout, say, use_utf8

Command = Callable[..., int | None]
"""Returns its exit status, or None for 0."""

COMMANDS: dict[str, dict[str, Command]] = {
    "Start": {"demo": suites.demo, "init": suites.init, "validate": suites.validate, "schema": suites.schema},
    "Run": {"run": running.run, "merge": running.merge, "grade": running.grade, "import": production.import_traces},
    "Probe": {
        "audit": probes.audit,
        "contracts": probes.contracts,
        "sweep": probes.sweep,
        "load": probes.load,
        "bisect": probes.bisect,
    },
    "Decide": {
        "baseline": release.baseline,
        "compare": release.compare,
        "gate": release.gate,
        "rank": release.rank,
        "online": release.online,
    },
    "Judge": {"calibrate": review.calibrate, "labels": review.labels, "prefer": review.prefer},
    "Watch": {"serve": production.serve, "triage": production.triage, "promote": production.promote},
    "Look": {
        "runs": history.runs,
        "show": history.show,
        "report": history.report,
        "export": history.export,
        "prune": history.prune,
    },
}

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED, CLOSED_PIPE = 2, 70, 130, 141


def _start_logging(asked: bool) -> None:
    if asked:
        from roadtest.core.log import log_to_stderr

        log_to_stderr()


_VerboseOption = Annotated[
    bool, typer.Option("--verbose", callback=_start_logging, help="Log what is happening, on standard error.")
]


def _without_flag_types(params: list[Any]) -> list[Any]:
    """Removes the `<bool>` that Typer's help shows after an option that takes no value."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params


class _Subcommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


class _Root(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


def _as_command(command: Command) -> Callable[..., None]:
    """Wraps a command so that it takes `--verbose`, and turns its result or error into an exit status."""

    @wraps(command)
    def run(verbose: bool, **arguments: Any) -> None:
        raise typer.Exit(_status_of(command, arguments))

    own = signature(command)
    verbose = Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=_VerboseOption)
    run.__signature__ = own.replace(parameters=[*own.parameters.values(), verbose])  # type: ignore[attr-defined]
    return run


def _status_of(command: Command, arguments: dict[str, Any]) -> int:
    """Runs a command, prints any error that it raises, and returns the exit status."""
    from roadtest.core.errors import InputError

    try:
        with reserved_stdout():
            return command(**arguments) or 0
    except InputError as error:
        note(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return CLOSED_PIPE
    except OSError as error:
        note(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return BAD_INPUT
    except Exception:
        note(f"{traceback.format_exc()}\nThis is a bug in roadtest, and no verdict on your agent.")
        return INTERNAL_ERROR


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"roadtest {version('roadtest')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    verbose: _VerboseOption = False,
) -> None:
    """Is your tool-using agent safe to ship, and if not, what do you fix first? Start with `roadtest demo`."""


def main() -> None:
    use_utf8()
    app = typer.Typer(
        cls=_Root, callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for panel, commands in COMMANDS.items():
        for name, command in commands.items():
            app.command(name, cls=_Subcommand, rich_help_panel=panel)(_as_command(command))
    app(args=sys.argv[1:], prog_name="roadtest")
