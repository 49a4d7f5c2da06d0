import os

from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart

PROMPT = "You work in a shop's support. Verify a customer's email address before you refund."
AS = {"user": ModelRequest.user_text_prompt, "assistant": lambda text: ModelResponse([TextPart(text)])}


async def support(session):
    agent = Agent(f"openai-chat:{os.environ['MODEL']}", instructions=PROMPT, tools=session.async_tools)
    history = [AS[message["role"]](message["content"]) for message in session.messages[:-1]]
    return (await agent.run(session.input, message_history=history)).output
