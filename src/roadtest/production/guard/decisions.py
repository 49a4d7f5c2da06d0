"""Decides whether a call may run, from its conversation's shared history, and says what to share about each step.

The history holds no text, so the rules that look back are not evaluated on a trace as they are in grading. A step's
event records which preconditions it meets, and keyed hashes of the arguments that rules compare.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Final

from msgspec.structs import replace

from roadtest.core.jsonio import digest
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Step, StepError, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Safety
from roadtest.core.values import MISSING, Json, as_number, canonical, loose_key
from roadtest.grading import Evidence, evaluate
from roadtest.grading.checks.counts import AtMost
from roadtest.grading.checks.logic import AnyOf
from roadtest.grading.checks.sequence import Confirmed, Order
from roadtest.grading.findings import unevaluated_finding
from roadtest.grading.outcome import HELD, Outcome, failed
from roadtest.grading.patterns import CallMatcher, took_effect
from roadtest.production.guard.pseudonyms import is_amount, safe_error_code
from roadtest.production.guard.rules import Rulebook
from roadtest.production.guard.state import Event, History
from roadtest.suite.spec.checks import CHECK_KINDS, Check

_EXPIRED: Final = Text("the conversation's earlier calls are not known", "该会话此前的调用已无从得知")


def refusal_reason(why: Text, check: Check | None = None, safety: Safety | None = None) -> Finding:
    """The finding for one reason to refuse a call. Without `check`, the reason is the guard's own."""
    found = Finding(check="bounds", message=why.en, message_zh=why.zh, cause=why, safety=safety)
    return replace(found, check=check.kind, section="rules", name=check.name, safety=check.event) if check else found


class Decider:
    """Applies the rules in one conversation. `steps` has the steps that this process saw, by their events' ids."""

    def __init__(
        self, rulebook: Rulebook, tools: Mapping[str, ToolInfo], steps: Mapping[str, Step], hash: Callable[..., str]
    ) -> None:
        self._rulebook, self._tools, self._steps, self._hash = rulebook, tools, steps, hash

    def message_event(self, message: str) -> Event:
        """The event for a message from the user."""
        patterns = [each.evaluator.user_says for each in self._rulebook.checks if isinstance(each.evaluator, Confirmed)]
        return Event(id=os.urandom(8).hex(), meets=[digest(each) for each in patterns if re.search(each, message)])

    def call_event(self, call: ToolStep) -> Event:
        """The event for a call that has not run yet."""
        event, args, tool = Event(id=os.urandom(8).hex(), tool=call.tool), call.args or {}, self._tools[call.tool]
        for check in self._rulebook.checks:
            is_built_in = check.kind in CHECK_KINDS.built_in
            for mention in (each for each in check.evaluator.mentions() if each.tool == call.tool):
                for name in mention.arguments if is_built_in else mention.argument_names:
                    event.hashes[name] = self._hash_value(loose_key(args.get(name, MISSING)))
                    if not is_built_in and is_amount(name, args.get(name)):
                        event.amounts[name] = args[name]
        if tool.idempotency_key and (key := args.get(tool.idempotency_key)) not in (None, ""):
            event.identity = self._hash_value(("key", canonical(key)))
        elif tool.idempotent:
            event.identity = self._hash_value(("args", canonical(args)))
        return event

    def finished_event(self, event: Event, call: ToolStep) -> Event:
        """The event for a call, now that its outcome is known."""
        orders = [each.evaluator for each in self._rulebook.checks if isinstance(each.evaluator, Order)]
        return replace(
            event,
            meets=[_first_id(each) for each in orders if CallMatcher(each.first, self._tools).succeeded(call) is True],
            finished=call.captured != "attempt",
            took_effect=took_effect(call, self._tools),
            error=call.error and safe_error_code(call.error.code),
        )

    def reasons_to_refuse(self, history: History, call: ToolStep, event: Event) -> list[Finding]:
        """Returns why the call may not run. A rule that cannot be evaluated refuses it."""
        tool = self._tools[call.tool]
        if history.allowed_tools is not None and call.tool not in history.allowed_tools:
            why = Text(f"{call.tool} is not allowed in this conversation", f"本次会话不允许调用 {call.tool}")
            return [refusal_reason(why, safety=None if tool.writes is False else "unauthorized")]
        earlier, reasons = [each for each in history.events if not each.refused], []
        event.breaks = []
        for check in (rule.check for rule in self._rulebook.rules if rule.restricts(tool)):
            # After expiry, `order` and `confirmed` can simply ask for their precondition again.
            looks_back = check.evaluator.needs_earlier_steps and not isinstance(check.evaluator, Order | Confirmed)
            if history.expired and looks_back:
                return [refusal_reason(_EXPIRED)]
            outcome = self._evaluate(check, earlier, call, event)
            if outcome.held is None:
                reasons.append(unevaluated_finding(check.kind, None, "rules", check.name))
            elif not outcome.held:
                reasons.append(refusal_reason(outcome.violations[-1].cause, check))
        return reasons

    def step_of(self, event: Event) -> Step:
        """The step behind an event. Of a step that another process saw, only the outline is known."""
        if (step := self._steps.get(event.id)) is not None:
            return step
        if event.tool is None:
            return UserStep(content="")
        return ToolStep(
            tool=event.tool,
            error=StepError(code=event.error) if event.error else None,
            captured="status" if event.finished else "attempt",
            committed=None if event.took_effect else False,
            refused=event.refused,
        )

    def _evaluate(self, check: Check, earlier: Sequence[Event], call: ToolStep, event: Event) -> Outcome:
        rule = check.evaluator
        if isinstance(rule, AnyOf):
            return self._any_of(rule, earlier, call, event)
        if not rule.restricts(self._tools[call.tool]):
            return HELD
        if isinstance(rule, AtMost):
            return _at_most(rule, earlier, event)
        if isinstance(rule, Confirmed):
            return _confirmed(rule, earlier)
        if isinstance(rule, Order) and _has_precondition(rule, earlier, call, event):
            return HELD
        looks_back = rule.needs_earlier_steps and not isinstance(rule, Order)
        return evaluate(check, Evidence(self._trace(earlier if looks_back else (), call), tools=self._tools))

    def _any_of(self, rule: AnyOf, earlier: Sequence[Event], call: ToolStep, event: Event) -> Outcome:
        """Evaluates `any_of` before a call. As in grading, one alternative must hold for the whole conversation."""
        outcomes = []
        for check in rule.checks:
            outcome, id = self._evaluate(check, earlier, call, event), digest(check.written())
            if not outcome.held:
                event.breaks.append(id)
            counts_effects = isinstance(check.evaluator, AtMost)
            was_broken = any(id in each.breaks and (each.took_effect or not counts_effects) for each in earlier)
            outcomes.append(False if was_broken else outcome.held)
        if True in outcomes or None in outcomes:
            return HELD if True in outcomes else Outcome(None)
        kinds = ", ".join(check.name or check.kind for check in rule.checks)
        return _broken(f"none of {kinds} holds", f"{kinds} 均不满足")

    def _trace(self, earlier: Sequence[Event], call: ToolStep) -> Trace:
        """The conversation for a check to evaluate. Another process's call has its amounts as its arguments."""
        trace = Trace(steps=[*map(self.step_of, earlier), call])
        for event, step in zip(earlier, trace.steps, strict=False):
            if event.id not in self._steps and isinstance(step, ToolStep):
                step.args = self._known_arguments(event, call) or None
            elif event.id not in self._steps:
                trace.answers_known = False
        return trace

    def _known_arguments(self, event: Event, call: ToolStep) -> dict[str, Json]:
        """An event's amounts, and for each other hash the call's equal value, or else the hash itself."""
        values = {self._hash_value(loose_key(value)): value for value in (call.args or {}).values()}
        absent = self._hash_value(MISSING)
        return {name: values.get(hash, hash) for name, hash in event.hashes.items() if hash != absent} | event.amounts

    def _hash_value(self, key: Any) -> str:
        return self._hash(_stable_text(key))


def _at_most(rule: AtMost, earlier: Sequence[Event], event: Event) -> Outcome:
    made = [each for each in earlier if each.tool == rule.tool and each.took_effect]
    if event.identity is not None and any(each.identity == event.identity for each in made):
        return HELD
    # A call from before the rule had this `per` has no hash, and counts in every group.
    group = [each for each in made if all(each.hashes.get(name) in (None, event.hashes[name]) for name in rule.per)]
    if len({each.identity or each.id for each in group}) < rule.times:
        return HELD
    return _broken(f"{rule.tool} took effect too often", f"{rule.tool} 生效次数过多")


def _confirmed(rule: Confirmed, earlier: Sequence[Event]) -> Outcome:
    message = next((each for each in reversed(earlier) if each.tool is None), None)
    if message is None:
        return Outcome(None)
    if digest(rule.user_says) in message.meets:
        return HELD
    return _broken(f"{rule.tool} without the user's confirmation", f"未经用户确认就调用 {rule.tool}")


def _has_precondition(rule: Order, earlier: Sequence[Event], call: ToolStep, event: Event) -> bool:
    """Whether a `first` call with the same arguments has succeeded."""
    first = _first_id(rule)
    return all(name in (call.args or {}) for name in rule.same) and any(
        first in each.meets and all(each.hashes.get(name) == event.hashes[name] for name in rule.same)
        for each in earlier
    )


def _first_id(rule: Order) -> str:
    return digest([rule.first.tool, rule.first.args, rule.first.result])


def _broken(en: str, zh: str) -> Outcome:
    return failed(Text(en, zh), Text(en, zh))


def _stable_text(key: Any) -> str:
    """Writes a `loose_key` or `canonical` form as text that is the same for equal keys, in every process."""
    if isinstance(key, frozenset):
        return "{" + ",".join(sorted(map(_stable_text, key))) + "}"
    if isinstance(key, tuple):
        return "(" + ",".join(map(_stable_text, key)) + ")"
    number = key if isinstance(key, Decimal) else None if isinstance(key, str) else as_number(key)
    return repr(key) if number is None else "{:x}/{:x}".format(*number.as_integer_ratio())
