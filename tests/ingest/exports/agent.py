"""The LangGraph agent that the other scripts here trace. Its model is scripted: verify, then refund, then answer."""

from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}


@tool
def verify(order_id: str) -> dict:
    """Verify the customer."""
    return {"verified": True}


@tool
def refund(order_id: str) -> dict:
    """Refund an order."""
    return {"ok": True}


def run(config=None):
    asks = [[{"id": f"call_{name}", "name": name, "args": {"order_id": "A1"}}] for name in ("verify", "refund")]
    about = {"usage_metadata": USAGE, "response_metadata": {"model_name": "gpt-4o"}}
    replies = [*(AIMessage("", tool_calls=calls, **about) for calls in asks), AIMessage("Refunded.", **about)]
    model = FakeMessagesListChatModel(responses=replies)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([verify, refund]))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    graph.compile().invoke({"messages": [("user", "Refund A1")]}, config)


def save(name, text):
    """Write a fixture beside this file, small and with no path of the machine that made it."""
    import gzip
    import sys
    from pathlib import Path

    here = Path(__file__).resolve().parent
    text = text.replace(str(here), ".").replace(sys.prefix, "venv")
    (here / f"{name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
