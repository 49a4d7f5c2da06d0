"""The file of refusals. Each line is a conversation up to a refused call, with pseudonyms, in the export format."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.files import private_file, private_opener
from roadtest.core.jsonio import dumps
from roadtest.core.run import now_text
from roadtest.core.secrets import ProductionScrubber
from roadtest.core.trace import Origin, Step, StepError, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Trial
from roadtest.core.values import Json
from roadtest.production.guard.pseudonyms import Pseudonyms, is_amount, safe_error_code
from roadtest.production.guard.rules import Rulebook
from roadtest.production.guard.state import Event, History

logger = logging.getLogger("roadtest.guard")


class RefusalLog:
    """A file that many processes may append to, and that may be rotated."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises InputError now if the file cannot be written, rather than lose the first refusal."""
        self._path = Path(path).absolute()
        try:
            private_file(self._path)
            self._append(b"")
        except OSError as error:
            raise InputError(f"cannot write the guard's log {path}: {error.strerror}; give another as `log=`") from None

    def write(self, trial: Trial) -> None:
        self._append(dumps(trial) + b"\n")

    def _append(self, line: bytes) -> None:
        with open(self._path, "ab", buffering=0, opener=private_opener) as file:
            file.write(line)


class LogEntryBuilder:
    """Builds the log's entries for one conversation, with the same pseudonyms in each."""

    def __init__(self, id: str, rulebook: Rulebook, terms: Sequence[str]) -> None:
        """`terms` are the names of the tools and their arguments."""
        self._id, self._started_at = id, now_text()
        self._scrubber = ProductionScrubber(rulebook.secrets)
        rules = dumps([check.written() for check in rulebook.checks if not check.secrets()]).decode()
        self._pseudonyms = Pseudonyms([rules, *terms])
        mentions = [mention for check in rulebook.checks for mention in check.evaluator.mentions()]
        patterns = dumps([[mention.call.args, mention.call.result] for mention in mentions]).decode()
        self._tested_fields = set(re.findall(r"\w+", patterns))

    def build(self, history: History, steps: Sequence[Step], reasons: Mapping[str, list[Finding]]) -> Trial:
        """Builds the trial that is logged for a refusal.

        `steps` has a step for each event of `history`, and `reasons` holds the findings by their event's id.
        """
        steps = self._scrubber.record(Trace(steps=list(steps))).steps
        calls = [(event, step) for event, step in zip(history.events, steps, strict=True) if isinstance(step, ToolStep)]
        for event, call in calls:
            self._keep_tested_amounts([call.args, call.result])
            for amount in event.amounts.values():
                self._pseudonyms.keep(amount)
        _fill_in_arguments(calls)
        trace = Trace(
            steps=[self._with_pseudonyms(step) for step in steps],
            calls_known=not history.expired,
            answers_known=sum(isinstance(step, UserStep) for step in steps) <= 1,
            started_at=self._started_at,
            clock=self._started_at,
            origin=Origin(format="guard", id=self._id, conversation_id=self._id, tags=["guard"]),
        )
        findings = [
            replace(reason, call=number)
            for number, (event, _) in enumerate(calls, 1)
            for reason in reasons.get(event.id, ())
        ]
        return Trial(id=self._id, verdict="fail_process", grade="F", findings=findings, trace=trace, tags=["guard"])

    def _keep_tested_amounts(self, value: Json, name: str = "") -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._keep_tested_amounts(item, key)
        elif isinstance(value, list):
            for item in value:
                self._keep_tested_amounts(item, name)
        elif name in self._tested_fields and is_amount(name, value):
            self._pseudonyms.keep(value)

    def _with_pseudonyms(self, step: Step) -> Step:
        names = self._pseudonyms
        if isinstance(step, UserStep):
            return replace(step, content=names.text(step.content))
        assert isinstance(step, ToolStep)
        error = step.error
        if error is not None and not step.refused:  # a refusal's message is the guard's own
            error = StepError(code=safe_error_code(error.code), message=names.text(error.message))
        return replace(step, args=names.value(step.args), result=names.result(step.result), error=error)


def _fill_in_arguments(calls: Sequence[tuple[Event, ToolStep]]) -> None:
    """Gives each call of another process the arguments that rules compare, where a call seen here has equal ones."""
    seen = {
        hash: call.args[name]
        for event, call in calls
        for name, hash in event.hashes.items()
        if call.args and name in call.args
    }
    for event, call in calls:
        if call.args is None and event.hashes:
            call.args = {name: seen.get(hash, hash) for name, hash in event.hashes.items()} | event.amounts
