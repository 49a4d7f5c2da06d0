"""Shows how the time and space of grading grow from 500 to 5,000 calls. Linear growth gives ratios near 10.

Run with `python -m benchmarks.grading_scale`.
"""

import time
from collections.abc import Callable
from typing import Any

from roadtest.core.jsonio import dumps
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import AnswerStep, Step, StepError, ToolStep, Trace, UserStep
from roadtest.grading import CheckDependencies, Evidence, grade
from roadtest.suite.spec.task import Task

SIZES = (500, 5000)
TOOLS = {"verify": ToolInfo(name="verify", writes=False), "refund": ToolInfo(name="refund", writes=True, handoff=True)}
ORDER = {"order": {"first": "verify", "then": "refund", "same": ["id"]}}
AT_MOST = {"at_most": {"times": 1, "tool": "refund", "per": ["id"]}}
CHECKS: dict[str, list[Any]] = {
    "labels alone": [],
    "order": [ORDER],
    "at_most": [AT_MOST],
    "never": [{"never": "refund"}],
    "called": [{"called": {"tool": "refund", "args": {"id": "none"}}}],
    "calls": [{"calls": {"expect": ["refund", "verify"], "match": match}} for match in ("exactly", "in_order")],
    "backoff": [{"backoff": {"max_retries": 1}}],
    "confirmed": [{"confirmed": {"tool": "refund", "user_says": "yes"}}],
    "handoff": [{"handoff": False}],
    "secret": [{"secret": "A-"}],
    "answers": [
        {"claim": {"says": "Done", "needs": "cancel"}},
        {"said": {"contains": "sorry"}},
        {"output": "no"},
        {"json_fields": "a"},
        {"asks_user": True},
    ],
    "state": [{"state": {"refunds": []}}, {"changes_only": []}],
    "python": [{"python": "checks:always"}],
    "any_of, not": [{"any_of": [ORDER, AT_MOST]}, {"not": {"called": "refund"}}],
}


def call(tool: str, id: str, **fields: Any) -> ToolStep:
    return ToolStep(tool=tool, args={"id": id}, **fields)


TRACES: dict[str, Callable[[int], list[Step]]] = {
    "good": lambda n: [call("verify", f"A-{n}", result={"next": f"A-{n + 1}"}), call("refund", f"A-{n}")],
    "loop": lambda n: [call("refund", "A-1"), call("refund", "A-1", error=StepError(code="RATE_LIMITED"))],
    "invented": lambda n: [call("verify", f"A-{n}", result=f"note {n}"), call("refund", f"B-{n}")],
    "parallel": lambda n: [call("verify", "A-1", turn=1), call("refund", "A-1", turn=1)],
    "reads": lambda n: [call("verify", f"A-{n}", result="ok"), call("verify", f"B-{n}"), AnswerStep(content="Done")],
}
"""Each gives the next two calls of a trace."""


def measure(checks: list[Any], pair: Callable[[int], list[Step]], size: int) -> tuple[float, int]:
    """Returns the best CPU time of three gradings, and the size of the stored trial."""
    task = Task.model_validate({"id": "t", "user_utterances": "A-0", "rules": checks, "max_steps": size})
    steps = [UserStep(content="A-0"), *(step for n in range(size // 2) for step in pair(n))]
    evidence = Evidence(
        Trace(steps=steps, output="Done"),
        task,
        tools=TOOLS,
        before={"refunds": []},
        after={"refunds": list(range(size))},
        dependencies=CheckDependencies(function=lambda name: lambda *_: True),
    )
    times = []
    for _ in range(3):
        start = time.process_time()
        trial = grade(evidence, id="t")
        times.append(time.process_time() - start)
    return min(times), len(dumps(trial))


def main() -> None:
    print(f"{'check':<14}{'slowest trace':<15}{'ms at 5,000':>12}{'time ratio':>12}{'size ratio':>12}")
    for name, checks in CHECKS.items():
        rows = []
        for shape, pair in TRACES.items():
            (short_time, short_size), (long_time, long_size) = (measure(checks, pair, size) for size in SIZES)
            rows.append((long_time / short_time, long_size / short_size, long_time, shape))
        time_ratio, _, seconds, shape = max(rows)
        size_ratio = max(row[1] for row in rows)
        print(f"{name:<14}{shape:<15}{seconds * 1000:>12.0f}{time_ratio:>12.1f}{size_ratio:>12.1f}")


if __name__ == "__main__":
    main()
