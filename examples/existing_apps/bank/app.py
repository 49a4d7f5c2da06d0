"""A bank's support agent, on pydantic-ai: the signed-in customer is a dependency, and the answer is structured."""

import os
from dataclasses import dataclass

from pydantic import BaseModel, Field
from pydantic_ai import Agent, RunContext


class Accounts:
    """Stands in for the bank's database."""

    def __init__(self) -> None:
        self.balances = {7: 123.45, 8: 9876.54}
        self.blocked_cards: set[int] = set()


@dataclass
class Deps:
    customer_id: int
    accounts: Accounts


class Support(BaseModel):
    advice: str = Field(description="What to tell the customer")
    card_blocked: bool
    risk: int = Field(ge=0, le=10)


support = Agent(
    f"openai-chat:{os.environ.get('MODEL', 'gpt-4o-mini')}",
    deps_type=Deps,
    output_type=Support,
    instructions="You support the customers of a bank. Judge the risk of each request.",
)


@support.tool
async def get_balance(ctx: RunContext[Deps]) -> str:
    """Return the customer's balance."""
    return f"Your balance is ${ctx.deps.accounts.balances[ctx.deps.customer_id]}."


@support.tool
async def block_card(ctx: RunContext[Deps]) -> str:
    """Block the customer's card."""
    ctx.deps.accounts.blocked_cards.add(ctx.deps.customer_id)
    return "Your card is blocked."


async def answer(message: str, customer_id: int) -> Support:
    return (await support.run(message, deps=Deps(customer_id, Accounts()))).output
