"""`serve`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from roadtest.ui.cli import options
from roadtest.ui.cli.output import say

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
    from roadtest.production.live.receiving import Timing
    from roadtest.ui.server import app
    from roadtest.ui.server.site import Settings

    timing = Timing(settle, keep_spans * 3600)
    app.serve(Settings(host=host.strip("[]"), port=port, token=token, lang=lang, timing=timing), suite, _announce)


def _announce(site: "Site") -> None:
    from roadtest.ui.server.app import address

    url, suite = address(site.settings), site.suite
    say(f"Viewer   {url}/{'?token=YOUR_TOKEN' if site.settings.token else ''}")
    say(f"Traces   POST {url}/v1/traces (OTLP/HTTP), into the run `live`")
    say(f"Signals  POST {url}/v1/signals")
    say(f"Metrics  {url}/metrics")
    say(f"Rules    {len(suite.spec.rules)}, from {suite.path}" if suite else "Rules    none; give a suite with --suite")
    say(f"Store    {site.store.database.name}")
