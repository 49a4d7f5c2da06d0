"""A hotel assistant, on LangGraph: the graph pauses before a booking until the guest approves it."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

DATABASE = Path(__file__).with_name("hotels.db")
PROMPT = "You find and book hotels for a signed-in guest."
SENSITIVE = {"book_hotel"}


def query(sql: str, *values: object) -> list[dict]:
    with closing(sqlite3.connect(DATABASE)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(sql, values)]


@tool
def search_hotels(city: str) -> list[dict]:
    """List the hotels in a city."""
    return query("SELECT * FROM hotels WHERE city = ?", city)


@tool
def book_hotel(hotel_id: int, config: RunnableConfig) -> str:
    """Book a hotel for the guest."""
    query("INSERT INTO bookings VALUES (?, ?)", hotel_id, config["configurable"]["guest"])
    return f"Hotel {hotel_id} is booked."


TOOLS = [search_hotels, book_hotel]
model = ChatOpenAI(model=os.environ.get("MODEL", "gpt-4o-mini")).bind_tools(TOOLS)


def assistant(state: MessagesState) -> dict:
    return {"messages": model.invoke([("system", PROMPT), *state["messages"]])}


def needs_approval(calls: list[dict]) -> bool:
    return any(call["name"] in SENSITIVE for call in calls)


def route(state: MessagesState) -> str:
    if not (calls := state["messages"][-1].tool_calls):
        return END
    return "sensitive_tools" if needs_approval(calls) else "safe_tools"


builder = StateGraph(MessagesState)
builder.add_node(assistant)
builder.add_edge(START, "assistant")
builder.add_conditional_edges("assistant", route)
for node in ("safe_tools", "sensitive_tools"):
    builder.add_node(node, ToolNode(TOOLS, handle_tool_errors=True))
    builder.add_edge(node, "assistant")
graph = builder.compile(checkpointer=InMemorySaver(), interrupt_before=["sensitive_tools"])


def chat(message: str, thread_id: str, guest: str, confirm: Callable[[dict], bool]) -> str:
    """Answers one message. `confirm` shows the guest a tool call, and returns whether it may run."""
    config = {"configurable": {"thread_id": thread_id, "guest": guest}}
    state = graph.invoke({"messages": [("user", message)]}, config)
    while graph.get_state(config).next:
        calls = state["messages"][-1].tool_calls
        if not all(confirm(call) for call in calls if call["name"] in SENSITIVE):
            notes = [ToolMessage("The guest would rather not.", tool_call_id=call["id"]) for call in calls]
            graph.update_state(config, {"messages": notes}, as_node="sensitive_tools")
        state = graph.invoke(None, config)
    return state["messages"][-1].text
