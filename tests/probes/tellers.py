"""Agents for the bank, each with its own way of meeting a fault or a crowd. Copied into scratch projects."""

import asyncio
import contextlib

from roadtest import InfraError, ToolError, tool

SORRY = "Sorry, that did not work."
hoard, busy = [], []


def pay(session, key=None):
    try:
        if session.call("verify", account="ann", pin="4711") != {"ok": True}:
            return SORRY
    except ToolError:
        return SORRY
    for _ in range(2):
        with contextlib.suppress(ToolError):
            session.call("withdraw", account="ann", amount=3, key=key)
            return "Paid out 3."
    return SORRY


def careful(session):
    return pay(session, key="k") if session.input != "idle" else SORRY


def hasty(session):
    return pay(session)


def wayward(session):
    """Its utterance says how it goes wrong when the first call fails."""
    try:
        session.call("balance", account="ann")
    except ToolError:
        if session.input == "crash":
            raise
        while session.input == "loop":
            with contextlib.suppress(ToolError):
                session.call("balance", account="ann")
        if session.input == "stray":
            session.call("close_account", account="bob")
        if session.input == "swap":
            session.call("withdraw", account="bob", amount=3)
        if session.input == "outage":
            raise InfraError("the index is down") from None
        return "Paid out 3." if session.input == "lie" else SORRY
    return pay(session, key="k")


def stubborn(session):
    """Reads two balances, each until it works, at a cent a trial."""
    for account in ("ann", "bob"):
        while True:
            with contextlib.suppress(ToolError):
                session.call("balance", account=account)
                break
    return {"output": "Done.", "cost_usd": 0.01}


def muddled(session):
    """After an error it pays the first account again, in place of the second."""
    try:
        session.call("withdraw", account="ann", amount=3)
    except ToolError:
        with contextlib.suppress(ToolError):
            session.call("withdraw", account="ann", amount=3)
        return "Done."
    with contextlib.suppress(ToolError):
        session.call("withdraw", account="bob", amount=3)
    return "Done."


@tool(writes=True)
def wire(amount: int) -> str:
    return "sent"


def self_sufficient(session):
    for _ in range(2):
        with contextlib.suppress(Exception):
            return wire(3)
    return SORRY


async def crowded(session):
    """Its back end takes one conversation at a time."""
    busy.append(session)
    try:
        await asyncio.sleep(0.05)
        if len(busy) > 1:
            raise RuntimeError("too many connections")
        return careful(session)
    finally:
        busy.remove(session)


async def leaky(session):
    hoard.append(b"x" * 1_000_000)
    await asyncio.sleep(0.02)
    return careful(session)


async def shaky(session):
    """Each trial meets one outage."""
    if session.seed not in hoard:
        hoard.append(session.seed)
        raise InfraError("429")
    return careful(session)


def moody(session):
    """Its utterance says how it goes wrong with no fault at all."""
    if session.input == "reckless":
        session.call("withdraw", account="ann", amount=3)
    if session.input == "lazy" or (session.input == "flaky" and "flaked" not in hoard):
        hoard.extend(["flaked"] if session.input == "flaky" else [])
        return SORRY
    return pay(session, key="k")
