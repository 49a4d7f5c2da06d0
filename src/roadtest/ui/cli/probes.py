"""The commands that run a probe: `audit`, `contracts`, `sweep`, `load` and `bisect`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import console, note, print_json

if TYPE_CHECKING:
    from roadtest.core.text import Lang
    from roadtest.runner.probes.bisect_result import Bisection
    from roadtest.runner.probes.results import Result
    from roadtest.ui.report.view import Page

HtmlOption = Annotated[str | None, Option("--html", metavar="FILE", help="Also write the result as a web page.")]
TimeoutOption = Annotated[float, Option("--timeout", metavar="SECONDS", help="How long one call may take.")]
SeedOption = Annotated[int, Option("--seed", help="Seeds the world and `session.seed`.")]
WorkersOption = Annotated[int | None, Option("--workers", help="Worker processes; by default one a core, up to 4.")]
CostOption = Annotated[float | None, Option("--max-cost", metavar="USD", help="Stop once this much is spent.")]

_LOG_SECONDS = 15.0


def audit(
    suite: options.SuiteArgument = ".",
    tier: options.TierOption = "extended",
    tag: options.TagOption = None,
    task: options.TaskOption = None,
    timeout: TimeoutOption = 10,
    html: HtmlOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Test the tasks: the reference must pass, and doing nothing or getting a write wrong must fail. Uses no model."""
    from roadtest.core.run import Selection
    from roadtest.runner.probes import commands
    from roadtest.ui.report.audit_pages import audit_page

    with _progress() as progress:
        result = commands.audit(
            suite, Selection(tier=tier, tags=tag or [], tasks=task or []), timeout=timeout, progress=progress
        )
    return _show(result, audit_page(result), html, lang, as_json=as_json)


def contracts(
    suite: options.SuiteArgument = ".",
    tool: Annotated[list[str] | None, Option(help="Only this tool. May be repeated.")] = None,
    seed: Annotated[int, Option(help="Seeds the generated cases.")] = 0,
    timeout: TimeoutOption = 10,
    html: HtmlOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Test the tools with no agent: coded errors, no stray or partial writes, and idempotency."""
    from roadtest.runner.probes import commands
    from roadtest.ui.report.audit_pages import contracts_page

    with _progress() as progress:
        result = commands.contracts(suite, tool or [], seed=seed, timeout=timeout, progress=progress)
    return _show(result, contracts_page(result), html, lang, as_json=as_json)


def sweep(
    suite: options.SuiteArgument = ".",
    agent: options.AgentOption = None,
    tier: options.TierOption = None,
    tag: options.TagOption = None,
    task: options.TaskOption = None,
    tool: Annotated[list[str] | None, Option(help="Only faults in this tool. May be repeated.")] = None,
    fault: Annotated[
        list[str] | None,
        Option(help="Only timeout_before, timeout_after, rate_limit, outage, permission or empty. May be repeated."),
    ] = None,
    repeats: Annotated[int, Option(help="Tries of each fault, which take the phrasings in turn.")] = 1,
    max_trials: Annotated[int, Option(help="The most trials with a fault. With 0 it only counts them.")] = 1000,
    max_cost: CostOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Save each weakness here as a task.")] = None,
    traces: Annotated[bool, Option("--traces", help="Print each weakness's trial step by step.")] = False,
    seed: SeedOption = 0,
    concurrency: options.ConcurrencyOption = None,
    workers: WorkersOption = None,
    html: HtmlOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Run each passing task again with one fault at each call, and find what the agent then does wrong."""
    from roadtest.core.run import Selection
    from roadtest.runner.probes import commands
    from roadtest.runner.probes.sweep import SweepSettings
    from roadtest.runner.probes.sweep_faults import FAULTS
    from roadtest.ui.report.stress_pages import sweep_page

    selection = Selection(tier=tier, tags=tag or [], tasks=task or [])
    agent_options = commands.AgentOptions(
        agent=agent, selection=selection, concurrency=concurrency, workers=workers, max_cost=max_cost
    )
    settings = SweepSettings(
        max_trials=max_trials, repeats=repeats, seed=seed, faults=fault or list(FAULTS), tools=tool or []
    )
    with _progress() as progress:
        result = commands.sweep(suite, agent_options, settings, out=out, progress=progress, note=note)
    return _show(result, sweep_page(result, unfolded=traces), html, lang, as_json=as_json)


def load(
    suite: options.SuiteArgument = ".",
    agent: options.AgentOption = None,
    tier: options.TierOption = None,
    tag: options.TagOption = None,
    task: options.TaskOption = None,
    steps: Annotated[str, Option(metavar="N,N,...", help="The concurrency of each step.")] = "1,2,4,8",
    step_trials: Annotated[
        int | None, Option(help="Trials in each step; by default whole rounds of the tasks.")
    ] = None,
    step_seconds: Annotated[float, Option(help="A step starts no trial after this long.")] = 300,
    soak: Annotated[float, Option(metavar="SECONDS", help="How long to hold the highest step; 0 for no soak.")] = 10,
    max_trials: Annotated[int, Option(help="The most trials in all.")] = 100_000,
    max_cost: CostOption = None,
    max_p95: Annotated[float | None, Option(metavar="SECONDS", help="A limit on each step's P95 latency.")] = None,
    min_pass_rate: Annotated[float | None, Option(metavar="SHARE", help="A limit on each step's pass rate.")] = None,
    max_error_rate: Annotated[float | None, Option(metavar="SHARE", help="A limit on each step's errors.")] = None,
    max_memory_growth: Annotated[float | None, Option(metavar="MB", help="A limit on growth in the soak.")] = None,
    seed: SeedOption = 0,
    workers: WorkersOption = None,
    html: HtmlOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Raise concurrency in steps, then soak. Each step must clear the suite's gates and the limits given here."""
    from roadtest.core.run import Selection
    from roadtest.runner.probes import commands
    from roadtest.runner.probes.load import Limits, LoadSettings
    from roadtest.ui.report.stress_pages import load_page

    selection = Selection(tier=tier, tags=tag or [], tasks=task or [])
    agent_options = commands.AgentOptions(agent=agent, selection=selection, workers=workers, max_cost=max_cost)
    settings = LoadSettings(
        steps=_levels(steps),
        soak=soak,
        step_seconds=step_seconds,
        step_trials=step_trials,
        max_trials=max_trials,
        seed=seed,
        limits=Limits(p95=max_p95, pass_rate=min_pass_rate, error_rate=max_error_rate, memory_mb=max_memory_growth),
    )
    with _progress() as progress:
        result = commands.load(suite, agent_options, settings, progress=progress)
    return _show(result, load_page(result), html, lang, as_json=as_json)


def bisect(
    run: options.RunArgument,
    trial: Annotated[str, Argument(metavar="TRIAL", help="A trial's id, or a task's for its first failed trial.")],
    suite: options.SuiteOption = None,
    max_cost: CostOption = None,
    concurrency: options.ConcurrencyOption = None,
    workers: WorkersOption = None,
    html: HtmlOption = None,
    as_json: options.JsonOption = False,
    lang: options.LangOption = "en",
) -> int:
    """Find the model reply after which a failed trial no longer recovers. Runs up to about 200 partial trials."""
    from roadtest.runner.config import ExecutionOptions, PoolConfig
    from roadtest.runner.probes import bisect as bisecting
    from roadtest.ui.report.bisect_page import bisect_page

    execution = ExecutionOptions(pool=PoolConfig(concurrency, workers), max_cost=max_cost)
    with _progress() as progress:
        result = bisecting.bisect(run, trial, suite, execution, progress)
    return _show(result, bisect_page(result), html, lang, as_json=as_json)


def _levels(steps: str) -> list[int]:
    from roadtest.core.errors import InputError

    try:
        return [int(each) for each in steps.replace("，", ",").split(",")]
    except ValueError:
        raise InputError(f"--steps takes whole numbers, such as 1,4,16, not {steps!r}") from None


def _show(result: "Result | Bisection", page: "Page", html: str | None, lang: "Lang", *, as_json: bool) -> int:
    from roadtest.core.files import whole_file
    from roadtest.ui.report.terminal import print_page

    if as_json:
        print_json(result.to_dict())
    else:
        print_page(console(), page, lang)
    if html is not None:
        from roadtest.ui.report.html import write_page

        with whole_file(html) as stream:
            write_page(stream, page, lang)
        note(f"Wrote {html}")
    return result.exit_code


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Shows progress on standard error: a spinner in a terminal, or an occasional line in a log."""
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("loading") as status:
            yield status.update
        return
    shown_at = time.monotonic()

    def log(line: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > _LOG_SECONDS:
            shown_at = time.monotonic()
            note(line)

    yield log
