"""An agent on the real SDKs that has its model call `look` once. It answers with what its own SDK saw, as JSON."""

import json
import os

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

SCHEMA = {"type": "object", "properties": {"order": {"type": "string", "enum": ["A1"]}}, "required": ["order"]}
QUESTION = {"role": "user", "content": "Call the tool look for the order A1."}
SETTINGS = {"model": "smollm", "extra_body": {"temperature": 0}}
MAX_TOKENS = 40
GPT = openai.OpenAI(base_url=f"{os.environ['SERVER']}/v1", api_key="unused", max_retries=0)
CLAUDE = anthropic.Anthropic(base_url=os.environ["SERVER"], api_key="unused", max_retries=0)


def offer(tools, choice, force):
    return {"tools": tools, "tool_choice": choice} if force else {}


def chat(talk, stream, force):
    tools = [{"type": "function", "function": {"name": "look", "description": "Finds an order.", "parameters": SCHEMA}}]
    request = {"messages": talk, **offer(tools, "required", force), **SETTINGS}
    request |= {"max_tokens": MAX_TOKENS if force else 6, "parallel_tool_calls": False}
    if stream:
        state = ChatCompletionStreamState()
        for chunk in GPT.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(chunk)
        response = state.current_completion_snapshot
    else:
        response = GPT.chat.completions.create(**request)
    reply = response.choices[0].message
    calls = reply.tool_calls or []
    talk.append(reply.model_dump(exclude_none=True))
    talk += [{"role": "tool", "tool_call_id": call.id, "content": "paid"} for call in calls]
    return [json.loads(call.function.arguments) for call in calls], response.usage.completion_tokens


def responses(talk, stream, force):
    tools = [{"type": "function", "name": "look", "description": "Finds an order.", "parameters": SCHEMA}]
    request = {"input": talk, **offer(tools, "required", force), **SETTINGS}
    request |= {"max_output_tokens": MAX_TOKENS if force else 6, "parallel_tool_calls": False}
    if stream:
        response = list(GPT.responses.create(**request, stream=True))[-1].response
    else:
        response = GPT.responses.create(**request)
    calls = [item for item in response.output if item.type == "function_call"]
    talk += [item.model_dump(exclude_none=True) for item in response.output]
    talk += [{"type": "function_call_output", "call_id": call.call_id, "output": "paid"} for call in calls]
    return [json.loads(call.arguments) for call in calls], response.usage.output_tokens


def messages(talk, stream, force):
    tools = [{"name": "look", "description": "Finds an order.", "input_schema": SCHEMA}]
    request = {"messages": talk, **offer(tools, {"type": "any"}, force), **SETTINGS}
    request |= {"max_tokens": MAX_TOKENS if force else 6}
    if stream:
        with CLAUDE.messages.stream(**request) as events:
            response = events.get_final_message()
    else:
        response = CLAUDE.messages.create(**request)
    calls = [block for block in response.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "paid"} for call in calls]
    talk += [{"role": "assistant", "content": response.content}, {"role": "user", "content": results}]
    return [call.input for call in calls], response.usage.output_tokens


def run(message):
    """The message names the format, and whether to stream: `chat streamed`."""
    api, manner = message.split()
    ask, talk = globals()[api], [QUESTION]
    calls, tokens = ask(talk, manner == "streamed", force=True)
    if calls:
        tokens += ask(talk, manner == "streamed", force=False)[1]
    return json.dumps({"calls": calls, "output_tokens": tokens})
