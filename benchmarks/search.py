"""Times the viewer's search on a large run: building the index, its size, and whole pages of results.

Run with `python -m benchmarks.search [--trials N] [--postgres]`. The trials are made up, and no agent runs.
`--postgres` starts a throwaway server, as the tests do.
"""

import argparse
import random
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import text

from roadtest.core.diff import Change
from roadtest.core.run import Run
from roadtest.core.trace import AnswerStep, ModelStep, StateRecord, Step, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Trial
from roadtest.release.history import report_of
from roadtest.store import Store, StoredTrial
from roadtest.store.search import SearchIndex
from roadtest.ui.server.viewer.search import text_of
from tests.support.databases import running_postgres
from tests.support.project import Project
from tests.support.server import serving_command

REPEATS = 10
PHRASES = {
    "an id, in one trial": "A{rare}",
    "a call, in one trial": 'refund(order_id="A{rare}", amount=',
    "a diff line, in one trial": '~ orders.A{rare}.status: "paid" → "refunded"',
    "a finding, in 2%": "the amount is not what was paid",
    "one Chinese character, in 25%": "退",
    "two Chinese characters, in none": "发票",
    "a phrase in none": "speak to a manager",
    "common words, in none in this order": "your order refund",
    "two letters, in none": "zq",
    "one letter, in all": "e",
    "a sentence in all": "should reach your account within three working days",
}


def order_of(number: int) -> int:
    return 1_000_000 + number * 7919 % 9_000_000


def trial(number: int, rng: random.Random) -> Trial:
    """Makes a refund of three calls, with ids, amounts and times of its own."""
    order, user, amount = f"A{order_of(number)}", f"u{rng.getrandbits(32):x}", rng.randrange(100, 99_999) / 100
    calls = [
        ("verify", {"user_id": user, "pin": f"{rng.randrange(9999):04}"}, {"ok": True}),
        ("get_order", {"order_id": order}, {"id": order, "user": user, "status": "paid", "total": amount}),
        ("refund", {"order_id": order, "amount": amount}, {"refund_id": f"R{rng.getrandbits(40):x}", "ok": True}),
    ]
    asked = f"Please refund order {order}, it came broken." if number % 4 else f"订单 {order} 到货就坏了，请退款。"
    steps: list[Step] = [UserStep(content=asked)]
    for tool, args, result in calls:
        steps.append(ModelStep(model="qwen-max", input_tokens=rng.randrange(2000), output_tokens=rng.randrange(99)))
        steps.append(ToolStep(tool=tool, args=args, result=result, start=0, end=rng.random()))
    answer = f"I have refunded {amount} for your order. It should reach your account within three working days."
    state = StateRecord(fixture="0", changes=[Change("replace", ("orders", order, "status"), "paid", "refunded")])
    wrong = [Finding(check="state", message="the amount is not what was paid", diff=[f"- {amount}", "+ 0"])]
    task, failed = f"task{number // REPEATS}", number % 50 == 0
    return Trial(
        id=f"{task}.0.{number % REPEATS}",
        task=task,
        verdict="fail_result" if failed else "pass",
        findings=wrong if failed else [],
        trace=Trace(steps=[*steps, AnswerStep(content=answer)], output=answer, state=state),
    )


def fill(store: Store, count: int) -> Run:
    run, rng = Run(kind="import", status="complete", name="large"), random.Random(0)
    store.add_run(run)
    for start in range(0, count, 2000):
        store.save(run, [StoredTrial(trial(n, rng), n) for n in range(start, min(start + 2000, count))])
    report_of(store, run)  # a finished run has its report
    return run


def megabytes(store: Store) -> float:
    with store.database.reading() as db:
        sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        query = sqlite if db.dialect.name == "sqlite" else "SELECT pg_database_size(current_database())"
        return float(db.scalar(text(query))) / 1e6


@contextmanager
def project_on(postgres: bool) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        if postgres:
            with running_postgres() as server:
                project.store = server.new_database()
                yield project
        else:
            yield project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with project_on(options.postgres) as project, Store(project.store) as store:
        run = fill(store, options.trials)
        before, began = megabytes(store), time.monotonic()
        with serving_command(project) as server:

            def timed(phrase: str, view: str = "grid") -> tuple[float, str]:
                page = server.get("/runs/large", params={"q": phrase, "view": view}).raise_for_status()
                said = re.search(r"[\d,]+ trials? match|No trial here|not complete yet", page.text)
                return page.elapsed.total_seconds(), said[0] if said else "?"

            print("first search, before the index: {:.2f} s, {}".format(*timed("refund")))
            while SearchIndex(store, text_of).backlog(run.id):
                time.sleep(2)
            print(f"indexed {options.trials:,} trials in {time.monotonic() - began:.0f} s")
            print(f"the store grew from {before:.0f} MB to {megabytes(store):.0f} MB")
            print(f"{'seconds for the whole page':38} first  median  as a list")
            for name, template in PHRASES.items():
                phrase = template.format(rare=order_of(options.trials // 2))
                (first, said), *later = (timed(phrase) for _ in range(4))
                median = statistics.median(seconds for seconds, _ in later)
                print(f"{name:38} {first:5.2f}  {median:6.2f}  {timed(phrase, 'list')[0]:9.2f}  {said}", flush=True)


if __name__ == "__main__":
    main()
