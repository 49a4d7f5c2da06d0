"""The check `total_at_most: {tool, argument, limit}`."""

from decimal import Decimal, InvalidOperation

from pydantic import Field

from roadtest import ToolStep
from roadtest.plugins import (
    CallPattern,
    CheckContext,
    Evaluator,
    Mention,
    Outcome,
    Unevaluable,
    Violation,
    took_effect,
    verbatim,
)


class TotalAtMost(Evaluator):
    """One argument, added up over a tool's calls, stays within a limit."""

    decidable_before_call = True

    tool: str
    argument: str = "amount"
    limit: float = Field(ge=0)

    def evaluate(self, context: CheckContext) -> Outcome:
        total = Decimal(0)
        for number, call in enumerate(context.calls, 1):
            if call.tool == self.tool and took_effect(call):
                total += self._amount(call)
                if total > Decimal(str(self.limit)):
                    message = f"call {number} brings the total {self.argument} to {total}; the limit is {self.limit:g}"
                    cause = f"the total {self.argument} of {self.tool} is too high"
                    return Outcome(False, [Violation(verbatim(message), verbatim(cause), number)])
        return Outcome(True)

    def _amount(self, call: ToolStep) -> Decimal:
        try:
            return abs(Decimal(str((call.args or {})[self.argument])))
        except (KeyError, InvalidOperation):
            raise Unevaluable(verbatim(f"a call of {self.tool} has no number in {self.argument}")) from None

    def is_prohibition(self) -> bool:
        return True

    def mentions(self) -> list[Mention]:
        return [Mention(CallPattern(tool=self.tool), arguments=[self.argument], arguments_path=("argument",))]

    def restricted_call(self) -> CallPattern:
        return CallPattern(tool=self.tool)
