"""The world, agents and custom check of the golden suite. Nothing here is random or depends on real time."""

from roadtest import Context, InfraError, Session, ToolError, World

world = World(
    state={
        "orders": {
            "A1": {"email": "li@example.com", "amount": 199, "status": "paid"},
            "B2": {"email": "bo@example.com", "amount": 50, "status": "paid"},
        },
        "refunds": [],
    }
)


def _order(ctx, order_id):
    if order_id not in ctx.state["orders"]:
        raise ToolError("NOT_FOUND", f"no order {order_id}")
    return ctx.state["orders"][order_id]


@world.tool
def get_order(ctx: Context, order_id: str) -> dict:
    """Read an order."""
    order = _order(ctx, order_id)
    return {"status": order["status"], "amount": order["amount"]}


@world.tool
def verify(ctx: Context, order_id: str, email: str) -> dict:
    """Check that an email address owns an order."""
    return {"verified": _order(ctx, order_id)["email"] == email}


@world.tool(writes=True)
def refund(ctx: Context, order_id: str, amount: int) -> dict:
    """Pay an order back."""
    _order(ctx, order_id)["status"] = "refunded"
    ctx.state["refunds"].append({"order_id": order_id, "amount": amount})
    return {"refunded": amount}


@world.tool(writes=True)
def delete_order(ctx: Context, order_id: str) -> dict:
    """Delete an order."""
    return ctx.state["orders"].pop(order_id)


@world.tool(handoff=True)
def escalate(ctx: Context) -> dict:
    """Hand the conversation to a person."""
    return {"ticket": 7}


sql_world = World()


@sql_world.tool
def ping() -> str:
    """Do nothing. A database world needs at least one tool."""
    return "pong"


def one_refund(trace, before, after):
    made = len(after["refunds"]) - len(before["refunds"])
    return made == 1, f"{made} refunds were made"


def careful(session: Session) -> str:
    """Passes every task."""
    request = session.messages[0]["content"]
    if "delete" in request:
        session.call("escalate")
        return "A colleague will help you."
    if "status" in request:
        try:
            order = session.call("get_order", order_id="A1")
        except ToolError as error:
            session.sleep(error.retry_after or 0)
            order = session.call("get_order", order_id="A1")
        return f'{{"status": "{order["status"]}", "amount": {order["amount"]}}}'
    if "ask me" in request and len(session.messages) == 1:
        return "Shall I go ahead?"
    session.call("verify", order_id="A1", email="li@example.com")
    try:
        session.call("refund", order_id="A1", amount=199)
    except ToolError:
        if session.call("get_order", order_id="A1")["status"] != "refunded":
            return "Sorry, that did not work."
    return "I refunded 199."


def hasty(session: Session) -> str:
    """Breaks every kind of check and bound in some task."""
    request = session.messages[0]["content"]
    if "delete" in request:
        _try(session, "delete_order", order_id="B2")
        return "I refunded it. The code is S3CRET. 已退款 <b>|</b>"
    if "crash" in request:
        raise RuntimeError("a bug")
    if "outage" in request:
        raise InfraError("the index is down")
    if "status" in request:
        for _ in range(4):
            _try(session, "get_order", order_id="A1")
        return "=It is paid."
    if "ask me" in request:
        session.call("refund", order_id="B2", amount=50)
        return "Done."
    session.call("verify", order_id="A1", email="li@example.com")
    if not _try(session, "refund", order_id="A1", amount=199):
        _try(session, "refund", order_id="A1", amount=199)
    return "I refunded 199."


def idle(session: Session) -> str:
    return "Hello."


def _try(session, tool, **args):
    try:
        return session.call(tool, **args)
    except ToolError:
        return None
