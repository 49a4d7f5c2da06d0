"""Which of a suite's rules can be decided before a call, and deciding them."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from roadtest.core.errors import InputError, suggest
from roadtest.core.matchers import argument_names
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Step, ToolStep, Trace
from roadtest.core.trial import Finding
from roadtest.grading import Evidence, evaluate
from roadtest.grading.findings import doubt, finding
from roadtest.ingest.outcomes import Options
from roadtest.spec.checks import CallPattern, Check
from roadtest.suite.loading import load_rules
from roadtest.suite.places import Place


@dataclass(frozen=True, slots=True)
class Rule:
    check: Check
    place: Place
    restrains: frozenset[str]
    """The tools whose calls it may refuse. A `secret` inside it concerns every tool that may write."""

    def concerns(self, tool: ToolInfo) -> bool:
        return tool.name in self.restrains or (tool.writes and any(inner.secret for inner in self.check.walk()))


class Rulebook:
    def __init__(self, suite: str | os.PathLike[str]) -> None:
        built = load_rules(os.fspath(suite))
        self.declared, self.options = built.spec.tools, Options.of(built.spec.importing)
        self.rules: list[Rule] = []
        self.unenforced = [f"{place}: a step limit is not enforced" for _, place in built.form.step_limits]
        for index, written in enumerate(built.spec.rules):
            check, place = _as_never(written), built.place.at("rules", index)
            if why := next(filter(None, map(_obstacle, check.walk())), None):
                self.unenforced.append(f"{place}: {check.name or check.kind} is not enforced: {why}")
                continue
            self.rules.append(Rule(check, place, frozenset(filter(None, map(_restrained, check.walk())))))
            if any(inner.secret for inner in check.walk()):
                self.unenforced.append(f"{place}: {check.name or check.kind} is enforced on arguments, not on answers")

    def check_arguments(self, tool: str, known: Collection[str]) -> None:
        """Raises InputError if a rule names an argument that the tool lacks, since it might then hold for ever."""
        problems = [
            rule.place.problem(f"the tool {tool} has no argument {name!r}{suggest(name, known)}")
            for rule in self.rules
            for named, names in _mentions(rule.check)
            for name in names
            if named == tool and name not in known
        ]
        if problems:
            raise InputError(*problems)

    def unguarded(self, guarded: Collection[str]) -> list[str]:
        return [
            f"{rule.place}: the tool {tool} is not guarded, so this rule cannot see it{suggest(tool, guarded)}"
            for rule in self.rules
            for tool in dict.fromkeys(tool for tool, _ in _mentions(rule.check))
            if tool not in guarded
        ]

    def objections(self, before: Sequence[Step], call: ToolStep, tools: Mapping[str, ToolInfo]) -> list[Finding]:
        """Why the call must not be made after those steps, all of which were let through. A doubt is an objection."""
        found = []
        for rule in self.rules:
            if rule.concerns(tools[call.tool]):
                check = rule.check
                steps: list[Step] = [call] if check.secret or check.never else [*before, call]
                outcome = evaluate(check, Evidence(Trace(steps=steps), tools=tools))
                if outcome.held is None:
                    found.append(doubt(check.kind, outcome.reason, "rules", check.name))
                elif not outcome.held:
                    found.append(finding(check.kind, outcome.breaches[-1], "rules", check.event, check.name))
        return found


def objection(kind: str, why: Text, *, unsafe: bool = False) -> Finding:
    """One that comes from no rule."""
    safety = "unauthorized" if unsafe else None
    return Finding(check=kind, message=why.en, message_zh=why.zh, cause=why, safety=safety)  # type: ignore[arg-type]


def _as_never(check: Check) -> Check:
    """Before a call, to forbid its success is to forbid the attempt."""
    if check.not_ is None or check.not_.called is None:
        return check
    return Check(never=check.not_.called, name=check.name, safety=check.safety)


def _obstacle(check: Check) -> str | None:
    pattern = check.never or (check.order.then if check.order else None)
    if pattern is not None and pattern.result is not None:
        return "it depends on the result of the call that it would refuse"
    if check.kind in ("never", "order", "at_most", "confirmed", "secret", "any_of"):
        return None
    return f"the guard cannot decide `{check.kind}` before a call"


def _restrained(check: Check) -> str | None:
    about = check.order.then if check.order else check.never or check.at_most or check.confirmed
    return about.tool if about else None


def _mentions(check: Check) -> Iterator[tuple[str, list[str]]]:
    """Each tool that it names, with the arguments of that tool that it names."""
    for inner in check.walk():
        if inner.never:
            yield _of_pattern(inner.never, [])
        elif inner.order:
            yield from (_of_pattern(each, inner.order.same) for each in (inner.order.first, inner.order.then))
        elif inner.at_most:
            yield inner.at_most.tool, inner.at_most.per
        elif inner.confirmed:
            yield inner.confirmed.tool, []


def _of_pattern(pattern: CallPattern, more: list[str]) -> tuple[str, list[str]]:
    return pattern.tool, [*argument_names(pattern.args or {}), *more]
