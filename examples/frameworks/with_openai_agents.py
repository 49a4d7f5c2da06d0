import os

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

set_tracing_disabled(True)  # the SDK would upload each trial to OpenAI
set_default_openai_api("chat_completions")
PROMPT = "You work in a shop's support. Verify a customer's email address before you refund."


async def support(session):
    tools = [function_tool(tool, strict_mode=False) for tool in session.async_tools]
    agent = Agent(name="support", instructions=PROMPT, model=os.environ["MODEL"], tools=tools)
    return (await Runner.run(agent, session.messages)).final_output
