import os

from langchain.agents import create_agent

PROMPT = "You work in a shop's support. Verify a customer's email address before you refund."


async def support(session):
    graph = create_agent(f"openai:{os.environ['MODEL']}", session.async_tools, system_prompt=PROMPT)
    state = await graph.ainvoke({"messages": session.messages})
    return state["messages"][-1].text
