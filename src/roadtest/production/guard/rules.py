"""Loads the suite's rules that can be decided before a call."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from roadtest.core.errors import InputError, suggest
from roadtest.core.tools import ToolInfo
from roadtest.suite.places import Place
from roadtest.suite.spec.checks import Check
from roadtest.traces.outcomes import Options
from roadtest.world.suite_loading import load_rules


@dataclass(frozen=True, slots=True)
class Rule:
    """A rule that the guard enforces, and where it is written."""

    check: Check
    place: Place

    def restricts(self, tool: ToolInfo) -> bool:
        """Whether the rule could refuse a call of this tool."""
        return any(inner.evaluator.restricts(tool) for inner in self.check.walk())


class Rulebook:
    """The rules that a guard enforces. `unenforced` has a line for each rule that it cannot fully enforce."""

    def __init__(self, suite: str | os.PathLike[str]) -> None:
        built = load_rules(os.fspath(suite))
        self.declared, self.options = built.spec.tools, Options.of(built.spec.importing)
        self.folder = Path(suite) if Path(suite).is_dir() else Path(suite).parent
        self.secrets = [secret for rule in built.spec.rules for secret in rule.secrets()]
        self.rules: list[Rule] = []
        self.unenforced = [f"{place}: a step limit is not enforced" for _, place in built.form.step_limits]
        for index, written in enumerate(built.spec.rules):
            check, place = _as_enforced(written), built.place.at("rules", index)
            if why := _why_unenforceable(check):
                self.unenforced.append(f"{place}: {check.name or check.kind} is not enforced: {why}")
                continue
            self.rules.append(Rule(check, place))
            if check.secrets():
                self.unenforced.append(f"{place}: {check.name or check.kind} is enforced on arguments, not on answers")

    @property
    def checks(self) -> list[Check]:
        """The enforced rules, and the checks inside them."""
        return [inner for rule in self.rules for inner in rule.check.walk()]

    def check_arguments(self, tool: str, known: Collection[str]) -> None:
        """Raises InputError if a rule names an argument that the tool lacks, since it might then always pass."""
        problems = [
            rule.place.problem(f"the tool {tool} has no argument {name!r}{suggest(name, known)}")
            for rule in self.rules
            for mention in rule.check.mentions()
            for name in mention.argument_names
            if mention.tool == tool and name not in known
        ]
        if problems:
            raise InputError(*problems)

    def unguarded(self, guarded: Collection[str]) -> list[str]:
        """A warning for each tool that a rule names and the guard does not wrap."""
        return [
            f"{rule.place}: the tool {tool} is not guarded, so this rule cannot see it{suggest(tool, guarded)}"
            for rule in self.rules
            for tool in dict.fromkeys(mention.tool for mention in rule.check.mentions())
            if tool not in guarded
        ]


def _as_enforced(check: Check) -> Check:
    """The check itself, or the one that the guard enforces in its place."""
    equivalent = check.evaluator.guard_equivalent()
    if equivalent is None:
        return check
    return Check.model_validate({**equivalent, "name": check.name, "safety": check.event})


def _why_unenforceable(check: Check) -> str | None:
    for inner in check.walk():
        call = inner.evaluator.restricted_call()
        if call is not None and call.result is not None:
            return "it depends on the result of the call that it would refuse"
        if any(mention.call.agent for mention in inner.evaluator.mentions()):
            return "the guard does not know which agent makes a call"
        if not inner.evaluator.decidable_before_call:
            return f"the guard cannot decide `{inner.kind}` before a call"
    return None
