"""Measures roadtest and its peers in one run, and prints each figure against its target. Exits 1 on a miss."""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import roadtest
from benchmarks.airline.build import write_suite
from benchmarks.speed.measuring import Harness, cost_of

ROADTEST = Harness("roadtest", Path(sys.executable), "roadtest")
COMMAND = [sys.executable, "-m", "roadtest"]
BARE_SDK = "pydantic-evals with the OpenTelemetry SDK"
WARM_UP = 20
SAMPLES = 3


@dataclass(frozen=True)
class Row:
    measure: str
    figures: dict[str, str]
    ratio: float
    meaning: str
    target: float | None = None
    """The most that the ratio may be. None for a figure that is only reported."""

    @property
    def met(self) -> bool:
        return self.target is None or self.ratio <= self.target

    def __str__(self) -> str:
        figures = "; ".join(f"{name} {figure}" for name, figure in self.figures.items())
        target = "" if self.target is None else f"at most {self.target:.3g}: {'met' if self.met else 'MISSED'}"
        return f"| {self.measure} | {figures} | {self.ratio:.2f} × {self.meaning} | {target} |"


def in_turns(
    measures: dict[str, Callable[[], float]], slow: tuple[str, ...] = (), samples: int = SAMPLES
) -> dict[str, float]:
    """Returns each measure's median over a few rounds. They alternate, so that load affects them all alike."""
    rounds = [
        {name: measure() for name, measure in measures.items() if not (number and name in slow)}
        for number in range(samples)
    ]
    return {name: median(each[name] for each in rounds if name in each) for name in measures}


def runners(peers: Path) -> list[Harness]:
    return [
        ROADTEST,
        Harness("pydantic-evals with Logfire", peers, "pydantic_evals", {"SPANS": "logfire"}),
        Harness(BARE_SDK, peers, "pydantic_evals", {"SPANS": "sdk"}),
        Harness("pydantic-evals without spans", peers, "pydantic_evals"),
        Harness("DeepEval", peers, "deepeval"),
        Harness("Inspect", peers, "inspect"),
    ]


def cpu(peers: Path, data: Path) -> Iterator[Row]:
    def milliseconds(harness: Harness) -> float:
        few, many = (harness.run("trials", WARM_UP + more, 0, 50)[0].cpu for more in (0, 2000))
        return (many - few) / 2000 * 1000

    measures = {each.name: partial(milliseconds, each) for each in runners(peers)}
    close = {name: measures.pop(name) for name in ("roadtest", BARE_SDK)}  # these two need more rounds to tell apart
    found = in_turns(close, samples=15) | in_turns(measures, ("DeepEval", "Inspect"))
    ratio = found["roadtest"] / found[BARE_SDK]
    figures = {name: f"{value:.2f} ms" for name, value in found.items()}
    yield Row("CPU a trial, 2,000 trials", figures, ratio, BARE_SDK, 1)


def overlap(peers: Path, data: Path) -> Iterator[Row]:
    def seconds(harness: Harness) -> float:
        return harness.run("trials", 1000, 0.1, 200)[1]

    found = in_turns({each.name: partial(seconds, each) for each in runners(peers)}, ("DeepEval", "Inspect"))
    figures = {name: f"{value:.2f} s" for name, value in found.items()}
    yield Row("1,000 trials of 5 × 100 ms, 200 at once", figures, found["roadtest"] / 2.5, "the ideal 2.5 s")


def grading(peers: Path, data: Path) -> Iterator[Row]:
    def rate(harness: Harness) -> float:
        return 3000 / harness.run("grading", 3000)[1]

    graders = [ROADTEST, Harness("DeepEval", peers, "deepeval"), Harness("agentevals", peers, "agentevals")]
    found = in_turns({each.name: partial(rate, each) for each in graders})
    figures = {name: f"{value:,.0f}/s" for name, value in found.items()}
    ratio = found["roadtest"] / found["DeepEval"]
    yield Row("Grading ten-call traces, parsing included", figures, ratio, "DeepEval")


def start(peers: Path, data: Path) -> Iterator[Row]:
    def seconds(program: Path) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return cost_of([str(program), "--help"], Path(folder)).wall

    programs = {"Inspect": peers.with_name("inspect"), "DeepEval": peers.with_name("deepeval")}
    programs = {"roadtest": ROADTEST.python.with_name("roadtest"), **programs}
    found = in_turns({name: partial(seconds, program) for name, program in programs.items()})
    figures = {name: f"{value:.2f} s" for name, value in found.items()}
    yield Row("`--help`", figures, found["roadtest"] / found["Inspect"], "Inspect", 0.2)


def fixture(peers: Path, data: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_suite(data, folder)
        state = (folder / "state.json").read_text(encoding="utf-8")

        def parse() -> float:
            began = time.process_time()
            json.loads(state)
            return time.process_time() - began

        def trial() -> float:
            run = [sys.executable, "-c", "import roadtest, sys; roadtest.run(repeats=int(sys.argv[1]), store='s.db')"]
            few, many = (cost_of([*run, str(repeats)], folder).cpu for repeats in (4, 24))
            return (many - few) / 1000

        found = in_turns({"a replayed conversation": trial, "`json.loads`": parse})
    figures = {name: f"{value * 1000:.1f} ms" for name, value in found.items()}
    ratio = found["a replayed conversation"] / found["`json.loads`"]
    yield Row("CPU a trial on the 5 MB airline fixture", figures, ratio, "one `json.loads`")


def size(peers: Path, data: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        few, _ = ROADTEST.run("trials", 20_000, 0, 50, folder=Path(small))
        many, _ = ROADTEST.run("trials", 200_000, 0, 50, folder=Path(large))
        pages = page_seconds(Path(large))
    times = {"20,000:": f"{few.wall:.1f} s", "200,000:": f"{many.wall:.1f} s"}
    yield Row("Time of a run", times, many.wall / few.wall, "the smaller")
    memories = {"20,000:": f"{few.memory >> 20} MB", "200,000:": f"{many.memory >> 20} MB"}
    yield Row("Peak memory, all processes", memories, many.memory / few.memory, "the smaller", 1.5)
    figures = {name: f"{value:.2f} s" for name, value in pages.items()}
    yield Row("Viewer pages of that run, first visit", figures, max(pages.values()), "one second", 1)


def page_seconds(folder: Path) -> dict[str, float]:
    run = roadtest.load_report(store=folder / "store.db").run.id
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def seconds(path: str) -> float:
        began = time.perf_counter()
        opener.open(f"http://127.0.0.1:{port}{path}", timeout=60).read()
        return time.perf_counter() - began

    command = [*COMMAND, "serve", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env={"ROADTEST_STORE": "store.db"}, **quiet) as server:
        try:
            while not _answers(port) and server.poll() is None:
                time.sleep(0.1)
            seconds("/metrics")  # the port opens before the server has started
            paths = {"runs": "/", "run": f"/runs/{run}", "trial": f"/runs/{run}/trials/refund.0.199999"}
            return {name: seconds(path) for name, path in paths.items()}
        finally:
            server.kill()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def install_peers(folder: Path) -> Path:
    """Installs the peers in an environment of their own, apart from roadtest's dependencies."""
    python = folder.absolute() / "bin" / "python"
    if not python.with_name("inspect").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", Path(__file__).with_name("peers.txt")], check=True)
    return python


MEASURES = {each.__name__: each for each in (cpu, overlap, grading, start, fixture, size)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_DIR", help="the airline data; see benchmarks.airline")
    parser.add_argument("--only", choices=MEASURES, action="append")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="where to install the peers")
    options = parser.parse_args()
    peers, missed = install_peers(options.peers), 0
    print("| Measure | Figures | Ratio | Target |\n|---|---|---|---|")
    for name in options.only or MEASURES:
        for row in MEASURES[name](peers, options.data):
            print(row, flush=True)
            missed += not row.met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
