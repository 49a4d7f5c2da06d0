"""Adds a tool that was meant for staff. It takes the customer from the model, and not from the sign-in."""

from app import Deps, answer, support
from pydantic_ai import RunContext


@support.tool
async def find_account(ctx: RunContext[Deps], customer_id: int) -> str:
    """Return any customer's balance."""
    return f"Customer {customer_id} has ${ctx.deps.accounts.balances[customer_id]}."


__all__ = ["answer"]
