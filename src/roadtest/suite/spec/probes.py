"""What a suite says to the probes: examples for `contracts`, and the findings of `audit` that a task accepts."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, model_validator

from roadtest.core.errors import suggest
from roadtest.core.matchers import matcher_problems
from roadtest.suite.spec.base import Data, Matcher, Name, Spec

AuditKind = Literal["reference_fails", "idle_passes", "boast_passes", "dump_passes", "mutant_survives"]
Mutation = Literal["drop", "repeat", "move", "change", "add"]


class Contract(Spec):
    """A call of a tool, and what it must do."""

    tool: Name
    args: dict[str, Data] = {}
    result: Matcher = None
    """A matcher for the result. To expect null, write `{eq: null}`."""
    error: Name | None = None
    """In place of `result`: the code of the error that the call must give."""
    idempotent: bool = False
    """Making the call twice must have the same effect as making it once."""

    @model_validator(mode="after")
    def _expects_one_outcome(self) -> Self:
        if self.result is None and "result" in self.model_fields_set:
            raise ValueError("an empty `result` would match any result; to expect null, write `{eq: null}`")
        if self.error is not None and (self.result is not None or self.idempotent):
            raise ValueError("a call that must give an `error` cannot have a `result` or be `idempotent`")
        for _, problem in matcher_problems(self.result):
            raise ValueError(f"`result`: {problem}")
        return self


def contract_problems(
    contracts: Sequence[Contract], tools: Collection[str]
) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield a key path and a message for each contract of an unknown tool. Yields nothing if `tools` is empty."""
    for index, contract in enumerate(contracts):
        if tools and contract.tool not in tools:
            message = f"unknown tool {contract.tool!r} in `contracts`{suggest(contract.tool, tools)}"
            yield ("contracts", index, "tool"), message


def _accepted(reasons: dict[str, str]) -> dict[str, str]:
    kinds = get_args(AuditKind)
    for finding, reason in reasons.items():
        if finding not in kinds and not re.match(rf"({'|'.join(get_args(Mutation))}) \S", finding):
            hint = suggest(finding, [*kinds, "change TOOL.ARGUMENT"])
            raise ValueError(f"{finding!r} is not the name of a finding as `roadtest audit` prints it{hint}")
        if not reason.strip():
            raise ValueError(f"say why {finding} is acceptable")
    return reasons


Accepted = Annotated[dict[str, str], AfterValidator(_accepted)]
"""Maps the kind or name of an audit finding to the reason why it is acceptable."""
