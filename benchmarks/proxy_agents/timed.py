"""Agents that time their own model calls, through a proxy and directly, in turn. They know nothing of roadtest.

PROVIDER is the scripted provider's address, and ROUNDS the number of calls on each side.
"""

import asyncio
import json
import os
import sys
import time
from statistics import median

import httpx2

PROVIDER, ROUNDS = os.environ["PROVIDER"], int(os.environ["ROUNDS"])
TOOLS = [
    {"type": "function", "function": {"name": "look", "description": "Finds it.", "parameters": {"type": "object"}}}
]
QUESTION = {"role": "user", "content": "Where is my order?"}
CALLS_IN_A_CONVERSATION = 5


class DirectClient(httpx2.AsyncClient):
    """Takes its transport without asking the method that roadtest patches."""

    def _transport_for_url(self, url):
        return self._transport


def answered(call_id, result="paid"):
    call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


async def time_call(client, model, talk, stream):
    """Returns the seconds until the reply, or until its first chunk. The call and its result join the conversation."""
    began = time.perf_counter()
    reply = await client.chat.completions.create(model=model, messages=talk, tools=TOOLS, stream=stream)
    message = (await anext(reply)).choices[0].delta if stream else reply.choices[0].message
    seconds = time.perf_counter() - began
    if stream:
        async for _ in reply:
            pass
    talk += answered(message.tool_calls[0].id)
    return seconds


async def latency(proxy_url=PROVIDER, model="gpt-4o", measures=("call", "first chunk")):
    """Returns the median milliseconds of each measure, directly and through the proxy."""
    from openai import AsyncOpenAI

    direct = AsyncOpenAI(base_url=PROVIDER, api_key="unused", http_client=DirectClient())
    sides = [("direct", direct, "gpt-4o"), ("proxied", AsyncOpenAI(base_url=proxy_url, api_key="unused"), model)]
    found = {}
    for measure in measures:
        times = {"direct": [], "proxied": []}
        for number in range(ROUNDS):
            if number % CALLS_IN_A_CONVERSATION == 0:
                talks = {side: [QUESTION] for side in times}
            for side, client, name in sides if number % 2 else reversed(sides):
                times[side].append(await time_call(client, name, talks[side], measure == "first chunk"))
        found[measure] = {side: median(each) * 1000 for side, each in times.items()}
    return json.dumps(found)


async def growth(sizes):
    """Returns the CPU milliseconds that the proxy adds to a request, by the bytes of its conversation."""
    clients = {"direct": DirectClient(timeout=None), "proxied": httpx2.AsyncClient(timeout=None)}
    found = {}
    for size in sizes:
        earlier = [item for number in range(size // 1000) for item in answered(f"old_{number}", "x" * 800)]
        talks = {side: [QUESTION, *earlier, QUESTION] for side in clients}
        times = {side: [] for side in clients}
        for _ in range(9):
            for side, client in clients.items():
                body = json.dumps({"model": "gpt-4o", "messages": talks[side], "tools": TOOLS}).encode()
                began = time.thread_time()
                response = await client.post(f"{PROVIDER}/chat/completions", content=body)
                times[side].append(time.thread_time() - began)
                talks[side] += answered(response.json()["choices"][0]["message"]["tool_calls"][0]["id"])
        found[len(body)] = (median(times["proxied"]) - median(times["direct"])) * 1000
    return json.dumps(found)


SHARED = httpx2.AsyncClient(base_url=PROVIDER, timeout=None)


async def short():
    """One tool call, and so two model calls."""
    request = {"model": "gpt-4o", "messages": [QUESTION], "tools": TOOLS}
    reply = (await SHARED.post("/chat/completions", json=request)).json()["choices"][0]["message"]
    request["messages"] += answered(reply["tool_calls"][0]["id"])
    await SHARED.post("/chat/completions", json=request | {"tool_choice": "none"})
    return "{}"


async def run(message):
    name, *sizes = message.split()
    return await (growth(map(int, sizes)) if name == "growth" else {"latency": latency, "short": short}[name]())


if __name__ == "__main__":
    sys.stdin.readline()
    print(json.dumps({"output": asyncio.run(latency(os.environ["OPENAI_BASE_URL"]))}))
