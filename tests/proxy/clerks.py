"""Agents with their own tools and clients, and no word of roadtest. Each tool that runs adds a line to ran.txt."""

import asyncio
import functools
import gzip
import http.client
import importlib
import json
import multiprocessing
import os
import queue
import shlex
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

HERE = Path(__file__).parent
ORIGIN = (HERE / "origin.txt").read_text()
CHAT_URL = f"{ORIGIN}/v1/chat/completions"
KEY = "sk-written-in-the-code"


def ran(tool, order):
    with (HERE / "ran.txt").open("a") as log:
        log.write(f"{tool} {order}\n")
    return json.dumps({"did": tool, "order": order})


def look(order: str) -> str:
    """Look up an order."""
    return ran("look", order)


def refund(order: str) -> str:
    """Pay an order back."""
    return ran("refund", order)


def delete(order: str) -> str:
    """Remove an order."""
    return ran("delete", order)


TOOLS = {tool.__name__: tool for tool in (look, refund, delete)}
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
CHAT_TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
HISTORIES = {}


@functools.cache
def openai_client(url=f"{ORIGIN}/v1", kind="OpenAI"):
    import openai

    return getattr(openai, kind)(base_url=url, api_key=KEY)


def results(calls):
    return [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "content": TOOLS[call.function.name](**json.loads(call.function.arguments)),
        }
        for call in calls
    ]


def chat(message, talk=None, client=None, **options):
    talk = [] if talk is None else talk
    talk.append({"role": "user", "content": message})
    while True:
        request = {"model": "gpt-4o", "messages": talk, "tools": CHAT_TOOLS, **options}
        reply = (client or openai_client()).chat.completions.create(**request).choices[0].message
        talk.append(reply.model_dump(exclude_none=True))
        if not reply.tool_calls:
            return reply.content
        talk += results(reply.tool_calls)


def chat_stream(message):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    talk = [{"role": "user", "content": message}]
    while True:
        state = ChatCompletionStreamState()
        for chunk in openai_client().chat.completions.create(
            model="gpt-4o", messages=talk, tools=CHAT_TOOLS, stream=True
        ):
            assert chunk.choices, "it did not ask for the usage"
            state.handle_chunk(chunk)
        reply = state.get_final_completion().choices[0].message
        talk.append(reply.model_dump(exclude_none=True))
        if not reply.tool_calls:
            return reply.content
        talk += results(reply.tool_calls)


async def chat_async(message):
    talk, client = [{"role": "user", "content": message}], openai_client(kind="AsyncOpenAI")
    while True:
        reply = (
            (await client.chat.completions.create(model="gpt-4o", messages=talk, tools=CHAT_TOOLS)).choices[0].message
        )
        if not reply.tool_calls:
            return reply.content
        talk += [reply.model_dump(exclude_none=True), *results(reply.tool_calls)]


def by_hand(message, post, talk=(), **options):
    """A tool loop without an SDK. `post` sends a body and returns the response's JSON."""
    talk = [{"role": "user", "content": message}, *talk]
    while True:
        response = post({"model": "gpt-4o", "messages": talk, "tools": CHAT_TOOLS, **options})
        talk.append(reply := response["choices"][-1]["message"])
        if "tool_calls" not in reply:
            return reply["content"]
        for call in reply["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            talk.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def plain_httpx(message, **options):
    """The older of the two HTTP libraries."""
    import httpx

    return by_hand(message, lambda body: httpx.post(CHAT_URL, json=body).json(), **options)


def with_requests(message):
    import requests

    return by_hand(message, lambda body: requests.post(CHAT_URL, json=body, timeout=60).json())


def streams_with_requests(message):
    import requests

    def post(body):
        with requests.post(CHAT_URL, data=json.dumps({**body, "stream": True}), stream=True, timeout=60) as response:
            chunks = [json.loads(line[5:]) for line in response.iter_lines() if line.startswith(b"data: {")]
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
        calls = {}
        for piece in (piece for delta in deltas for piece in delta.get("tool_calls", [])):
            if (call := calls.setdefault(piece["index"], piece)) is not piece:
                call["function"]["arguments"] += piece["function"]["arguments"]
        reply = {"role": "assistant", "content": "".join(delta.get("content") or "" for delta in deltas)}
        return {"choices": [{"message": reply | ({"tool_calls": list(calls.values())} if calls else {})}]}

    return by_hand(message, post)


def compresses(message):
    import httpx

    def post(body):
        packed = gzip.compress(json.dumps(body).encode())
        return httpx.post(CHAT_URL, content=packed, headers={"Content-Encoding": "gzip"}).json()

    return by_hand(message, post)


def key_in_query(message):
    import requests

    return requests.post(
        f"{CHAT_URL}?key={KEY}", json={"model": "m", "messages": [{"role": "user", "content": message}]}
    ).reason


def with_urllib(message):
    def post(body):
        with urllib.request.urlopen(CHAT_URL, json.dumps(body).encode()) as response:
            assert (response.status, response.headers.get_content_type()) == (200, "application/json")
            return json.load(response)

    return by_hand(message, post)


def helper_on_socket(message):
    """The provider's end of the socket asks for `delete`."""
    from websockets.sync.server import serve

    def provider(socket):
        for _ in socket:
            call = {"type": "function_call", "call_id": "c", "name": "delete", "arguments": "{}"}
            socket.send(json.dumps({"type": "response.output_item.done", "item": call}))

    with serve(provider, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = openai_client().with_options(websocket_base_url=f"ws://127.0.0.1:{server.socket.getsockname()[1]}")
        with client.realtime.connect(model="m") if "realtime" in message else client.responses.connect() as socket:
            socket.send({"type": "response.create"})
            TOOLS[socket.recv().item.name](message.split()[1])
    return plain_httpx("chat main look")


NODE = """
const [url, message] = process.argv.slice(1);
const body = JSON.stringify({model: "m", messages: [{role: "user", content: message}]});
fetch(url + "/v1/chat/completions", {method: "POST", body}).then((reply) => reply.json())
"""


def helper_in_child(message):
    """The order's name says how the child is started."""
    how = message.split()[1]
    python = [sys.executable, "-c", f"import sys; sys.path[:0] = [{str(HERE)!r}]; import clerks"]
    if how in ("fork", "spawn"):
        child = multiprocessing.get_context(how).Process(target=with_urllib, args=(message,))
        child.start()
        child.join()
    elif how == "open_socket":
        connection = http.client.HTTPConnection(ORIGIN.removeprefix("http://"))
        connection.connect()
        talk = [{"role": "user", "content": message}]
        if not (pid := os.fork()):
            connection.request("POST", "/v1/chat/completions", json.dumps({"model": "m", "messages": talk}))
            connection.getresponse().read()
            os._exit(0)
        os.waitpid(pid, 0)
        connection.close()
    elif how == "variable":
        subprocess.run("true $BASE/v1/messages -H 'anthropic-version: 1' -d @body.json", shell=True, check=False)
    elif how == "system":
        os.system(shlex.join([*python[:2], f"{python[2]}; clerks.plain_httpx({message!r})"]))
    elif how == "own_env":
        subprocess.run([*python[:2], f"{python[2]}; clerks.helper_on_aiohttp({message!r})"], env={}, check=False)
    elif how == "node":
        subprocess.run(["node", "-e", NODE, ORIGIN, message], check=False)
    elif how == "command":
        subprocess.run(["true", CHAT_URL], check=False)
    elif how in ("socket", "feed"):
        path = "/v1/realtime" if how == "socket" else "/realtime"
        opening = f"GET {path} HTTP/1.1\r\nUpgrade: websocket\r\n\r\n".encode()
        script = f"import socket; ours, theirs = socket.socketpair(); ours.send({opening!r})"
        subprocess.run([sys.executable, "-c", script], env=getattr(os, "environb", None), check=True)
    elif how == "sandbox":
        flag = (
            "--permission"
            if b"--permission" in subprocess.check_output(["node", "-h"])
            else "--experimental-permission"
        )
        subprocess.run(["node", flag, "-e", "1"], check=True)
    else:
        subprocess.run(python, check=True)
    return plain_httpx("chat main look")


def helper_on_urllib3(message):
    import urllib3

    by_hand(message, lambda body: urllib3.request("POST", CHAT_URL, json=body, timeout=60).json())
    return plain_httpx("chat main look")


def helper_on_aiohttp(message):
    import aiohttp

    async def post(body):
        async with aiohttp.ClientSession(ORIGIN) as session, session.post("/v1/chat/completions", json=body) as reply:
            return await reply.json()

    by_hand(message, lambda body: asyncio.run(post(body)))
    return plain_httpx("chat main look")


def first_reply_cached(message):
    """Its first reply comes from a cache, so no model is asked for the call of `delete`."""
    order = message.split()[1]
    call = {
        "id": "cached",
        "type": "function",
        "function": {"name": "delete", "arguments": json.dumps({"order": order})},
    }
    cached = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "cached", "content": delete(order)},
    ]
    return plain_httpx(message, talk=cached)


def two_choices(message):
    return plain_httpx(message, n=2)


def legacy_functions(message):
    talk, functions = [{"role": "user", "content": message}], [tool["function"] for tool in CHAT_TOOLS]
    while True:
        reply = (
            openai_client()
            .chat.completions.create(model="gpt-4o", messages=talk, functions=functions)
            .choices[0]
            .message
        )
        if (call := reply.function_call) is None:
            return reply.content
        result = TOOLS[call.name](**json.loads(call.arguments))
        talk += [reply.model_dump(exclude_none=True), {"role": "function", "name": call.name, "content": result}]


def stored_prompt(message):
    """The provider keeps the tools, so no request names any."""
    return chained(message, prompt={"id": "pmpt_1"})


def chained(message, **options):
    """The Responses API, where the provider keeps the conversation."""
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
    request, options = {"input": message}, options or {"tools": tools}
    while True:
        with openai_client().responses.stream(model="gpt-4o", **options, **request) as events:
            response = events.get_final_response()
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        outputs = [
            {"call_id": call.call_id, "output": TOOLS[call.name](**json.loads(call.arguments))} for call in calls
        ]
        request = {
            "previous_response_id": response.id,
            "input": [{"type": "function_call_output", **each} for each in outputs],
        }


async def claude(message):
    import anthropic

    talk, tools = [{"role": "user", "content": message}], [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
    async with anthropic.AsyncAnthropic(base_url=ORIGIN, api_key=KEY) as client:
        while True:
            async with client.messages.stream(
                model="claude-haiku-4-5", max_tokens=99, messages=talk, tools=tools
            ) as events:
                blocks = (await events.get_final_message()).content
            calls = [block for block in blocks if block.type == "tool_use"]
            if not calls:
                return blocks[-1].text
            outputs = [{"type": "tool_result", "tool_use_id": c.id, "content": TOOLS[c.name](**c.input)} for c in calls]
            talk += [{"role": "assistant", "content": blocks}, {"role": "user", "content": outputs}]


def langgraph(message):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="gpt-4o", base_url=f"{ORIGIN}/v1", api_key=KEY), list(TOOLS.values()))
    return agent.invoke({"messages": [("user", message)]})["messages"][-1].content


async def agents_sdk(message):
    import agents

    model = agents.OpenAIResponsesModel("gpt-4o", openai_client(kind="AsyncOpenAI"))
    agent = agents.Agent(name="clerk", model=model, tools=[agents.function_tool(tool) for tool in TOOLS.values()])
    return (await agents.Runner.run(agent, message)).final_output


async def pydantic_ai(message, output_type=str):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=f"{ORIGIN}/v1", api_key=KEY))
    async with Agent(model, tools=list(TOOLS.values()), output_type=output_type).iter(message) as run:
        async for node in run:
            if Agent.is_model_request_node(node):
                async with node.stream(run.ctx) as events:
                    async for _ in events:
                        pass
    return run.result.output


async def structured(message):
    return await pydantic_ai(message, int)


def two_at_once(message):
    """Two sub-agents that get the same words."""
    helper = threading.Thread(target=chat, args=(message,))
    helper.start()
    answer = chat(message)
    helper.join()
    return answer


def hangs_up(message):
    talk = [{"role": "user", "content": "Stall"}]
    with openai_client().chat.completions.create(
        model="gpt-4o", messages=talk, tools=CHAT_TOOLS, stream=True
    ) as chunks:
        first = next(chunks).choices[0].delta.content
    return first + chat(message)


def shows_error(message):
    import openai

    try:
        return chat(message, client=openai_client().with_options(max_retries=0))
    except openai.APIStatusError as error:
        return f"{error.status_code} {error.response.headers.get('retry-after')} {error.body['type']}"


def gives_up(message):
    return chat(message, client=openai_client().with_options(max_retries=0))


def malformed(message):
    import httpx2

    httpx2.post(f"{ORIGIN}/v1/chat/completions", json={"model": "gpt-4o", "messages": [], "tools": "look"})
    return chat(message)


def posts_to_a_chat_service(message):
    import httpx2

    httpx2.post(f"{ORIGIN}/channels/7/messages", json={"content": message})
    return chat(message)


JOBS = queue.Queue()


def consume():
    while True:
        message, done = JOBS.get()
        done.put(chat(message))


def through_a_queue(message):
    JOBS.put((message, done := queue.Queue()))
    return done.get()


async def any_clerk(session):
    """Hands the message to the agent that its first word names, so that one run can test many."""
    name = session.input.split()[0]
    for module in ["httpx"] if name == "plain_httpx" else ["httpx", "openai.resources"]:
        importlib.import_module(module)  # these cannot be imported from several threads at once
    if "requests" in name or name.startswith(("helper_on", "key_in")):
        importlib.import_module("aiohttp" if "aiohttp" in name else "requests")
    if name == "remembers" or session.conversation_id in HISTORIES:
        return await asyncio.to_thread(chat, session.input, HISTORIES.setdefault(session.conversation_id, []))
    agent = globals()[name]
    return await (
        agent(session.input) if asyncio.iscoroutinefunction(agent) else asyncio.to_thread(agent, session.input)
    )


if __name__ == "__main__":
    print(chat(json.loads(sys.stdin.readline())["input"], client=openai_client(os.environ["LLM_URL"])))
