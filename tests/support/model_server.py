"""A scripted model on loopback. It speaks OpenAI chat completions, OpenAI Responses and Anthropic messages.

    with ModelServer([Fail(429), Say(calls=[("get_order", {"order_id": "A1"})]), "Done."]) as server:
        ...  # base_url=server.url; Anthropic's SDK takes server.origin
    assert server.requests[-1].results == ['{"status": "paid"}']

A script is a list of replies, whose last is repeated, or a function from a `Request` to a reply. A reply is a text, a
`Say`, a `Fail` or a `Raw`. It is streamed on request. With `strict`, the server refuses a
conversation in which a call lacks its result. It resolves `previous_response_id` and item references.
"""

import gzip
import json
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    text: str | None = None
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments. Arguments given as text are sent as they are."""
    reasoning: str | None = None
    tokens: tuple | None = (100, 20)
    """Input, with the cached tokens, and output. None leaves the usage out."""
    cached: int = 0
    truncated: bool = False
    delay: float = 0
    hold: threading.Event | None = None
    """A stream stops after its first piece of text or arguments, until this is set."""
    call_id: str | None = None
    """The id of every call, as with servers that number them anew in each reply."""


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    retry_after: float | str | None = 0


@dataclass
class Raw:
    body: object
    """Bytes, an iterator of bytes, or a value to send as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    """With lower-case names."""
    body: dict
    at: float
    items: list = field(default_factory=list)
    """For the Responses API: the whole conversation, with what the server had kept."""

    @property
    def is_responses(self):
        return self.path.partition("?")[0].endswith("/responses")

    @property
    def is_anthropic(self):
        return self.path.partition("?")[0].endswith("/messages")

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.items if self.is_responses else self.body["messages"]

    @property
    def _parts(self):
        """The messages, and the blocks and calls within them, in order."""
        for each in self.messages:
            yield each
            yield from each["content"] if isinstance(each.get("content"), list) else []
            yield from each.get("tool_calls") or []

    @property
    def calls(self):
        """The id and the tool of each call so far."""
        calls = [each for each in self._parts if each.get("type") in ("function", "function_call", "tool_use")]
        return [(each.get("call_id") or each["id"], each.get("function", each)["name"]) for each in calls]

    @property
    def answers(self):
        """The id and the text of each result so far."""
        kinds = ("tool", "tool_result", "function_call_output")
        found = [each for each in self._parts if each.get("role") in kinds or each.get("type") in kinds]
        ids = [each.get("tool_call_id") or each.get("tool_use_id") or each.get("call_id") for each in found]
        return [(id, _text(each.get("content") or each.get("output"))) for id, each in zip(ids, found, strict=True)]

    @property
    def tools(self):
        """The names of the tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        """The tool results so far, as text."""
        return [text for _, text in self.answers]

    @property
    def system(self):
        prompts = [each["content"] for each in self.messages if each.get("role") in ("system", "developer")]
        return "\n".join(map(_text, prompts or [self.body.get("system") or self.body.get("instructions")]))

    @property
    def said(self):
        """What the user has said so far."""
        return [text for each in self.messages if each.get("role") == "user" and (text := _text(each["content"]))]


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


class ModelServer:
    def __init__(self, script, strict=False):
        self.script, self.strict = script, strict
        self._kept = {}
        self.requests = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        if request.is_responses:
            request.items = self._conversation(request.body)
        if self.strict and sorted(id for id, _ in request.calls) != sorted(id for id, _ in request.answers):
            return Raw({"error": {"message": "each tool call needs exactly one result"}}, 400)
        with self._lock:
            number = len(self.requests)
            self.requests.append(request)
        reply = self.script(request) if callable(self.script) else self.script[min(number, len(self.script) - 1)]
        if isinstance(reply, Raw):
            return reply
        if isinstance(reply, Fail):
            headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
            return Raw(
                {"type": "error", "error": {"type": "scripted", "message": reply.message}}, reply.status, headers
            )
        say = Say(reply) if isinstance(reply, str) else reply
        self._closing.wait(say.delay)
        write, events = (_anthropic, _anthropic_events) if request.is_anthropic else (_openai, _openai_events)
        if request.is_responses:
            write, events = _responses, _responses_events
        body = write(say, request.model)
        if request.is_responses:
            self._kept |= {
                body["id"]: [*request.items, *body["output"]],
                **{item["id"]: item for item in body["output"]},
            }
        return _stream(events(body, request), say) if request.body.get("stream") else Raw(body)

    def _conversation(self, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        items = [self._kept[item["id"]] if item.get("type") == "item_reference" else item for item in items]
        return [*self._kept.get(body.get("previous_response_id"), []), *items]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data)
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.answer(Request(self.path, headers, body, time.monotonic()))
        pieces, length = reply.body, {}
        if not isinstance(pieces, Iterator):
            pieces = [pieces if isinstance(pieces, bytes) else json.dumps(pieces).encode()]
            length = {"Content-Length": len(pieces[0])}
        try:
            self.send_response(reply.status)
            for name, value in {
                "Content-Type": "application/json",
                **length,
                **reply.headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)
        except ConnectionError:
            pass  # the client gave up waiting

    def log_message(self, *_):
        pass


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def _openai(say, model):
    message = {"role": "assistant", "content": say.text}
    if say.reasoning is not None:
        message["reasoning_content"] = say.reasoning
    for name, args in say.calls:
        function = {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)}
        message.setdefault("tool_calls", []).append(
            {"id": say.call_id or _id("call"), "type": "function", "function": function}
        )
    reason = "length" if say.truncated else "tool_calls" if say.calls else "stop"
    body = {"id": _id("chatcmpl"), "object": "chat.completion", "created": int(time.time()), "model": model}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]
    if say.tokens:
        body["usage"] = {
            "prompt_tokens": say.tokens[0],
            "completion_tokens": say.tokens[1],
            "total_tokens": sum(say.tokens),
            "prompt_tokens_details": {"cached_tokens": say.cached},
        }
    return body


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _stream(events, say):
    def pieces():
        held = False
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            yield f"{name}data: {json.dumps(event)}\n\n".encode()
            is_content = event.get("type", "").endswith("delta") or "choices" in event
            if say.hold and is_content and not held:
                held = say.hold.wait(30)
        if not name:
            yield b"data: [DONE]\n\n"

    return Raw(pieces(), headers={"Content-Type": "text/event-stream"})


def _openai_events(body, request):
    (choice,) = body["choices"]
    message = choice["message"]
    deltas = [
        {key: half} for key in ("reasoning_content", "content") if message.get(key) for half in _halves(message[key])
    ]
    for index, call in enumerate(message.get("tool_calls", [])):
        first, second = _halves(call["function"]["arguments"])
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": first}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for at, delta in enumerate([*deltas, {}]):
        reason = None if delta else choice["finish_reason"]
        delta = delta if at else {"role": "assistant", **delta}
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    if request.body.get("stream_options", {}).get("include_usage") and "usage" in body:
        yield {**head, "choices": [], "usage": body["usage"]}


def _responses(say, model):
    output = []
    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}]
        output.append({"type": "reasoning", "id": _id("rs"), "summary": summary, "encrypted_content": "signed"})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        output.append(
            {"type": "message", "id": _id("msg"), "role": "assistant", "status": "completed", "content": content}
        )
    for name, args in say.calls:
        call = {"type": "function_call", "id": _id("fc"), "call_id": _id("call"), "status": "completed"}
        output.append({**call, "name": name, "arguments": args if isinstance(args, str) else json.dumps(args)})
    body = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), "model": model, "output": output}
    body |= {"status": "completed", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if say.truncated:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if say.tokens:
        body["usage"] = {
            "input_tokens": say.tokens[0],
            "output_tokens": say.tokens[1],
            "total_tokens": sum(say.tokens),
            "input_tokens_details": {"cached_tokens": say.cached},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    return body


def _responses_events(body, request):
    events = [{"type": "created", "response": {**body, "status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append({"type": "output_item.added", "output_index": index, "item": {**item, **empty}})
        if item["type"] == "message":
            (part,), place = item["content"], {**place, "content_index": 0}
            events.append({"type": "content_part.added", **place, "part": {**part, "text": ""}})
            events += [
                {"type": "output_text.delta", **place, "delta": half, "logprobs": []} for half in _halves(part["text"])
            ]
        elif item["type"] == "function_call":
            events += [
                {"type": "function_call_arguments.delta", **place, "delta": half} for half in _halves(item["arguments"])
            ]
        events.append({"type": "output_item.done", "output_index": index, "item": item})
    events.append({"type": body["status"], "response": body})
    return [{**event, "type": f"response.{event['type']}", "sequence_number": at} for at, event in enumerate(events)]


def _anthropic_events(body, request):
    usage = body.get("usage", {})
    yield {
        "type": "message_start",
        "message": {**body, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}},
    }
    for index, block in enumerate(body["content"]):
        if block["type"] == "tool_use":
            empty, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(block["input"]))],
            )
        else:
            key = block["type"]
            empty, deltas = {key: ""}, [{"type": f"{key}_delta", key: half} for half in _halves(block[key])]
        if "signature" in block:
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": usage.get("output_tokens", 0)}}
    yield {"type": "message_stop"}


def _anthropic(say, model):
    content = [{"type": "thinking", "thinking": say.reasoning, "signature": "signed"}] if say.reasoning else []
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [{"type": "tool_use", "id": _id("toolu"), "name": name, "input": args} for name, args in say.calls]
    reason = "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"
    body = {"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "content": content}
    body["stop_reason"] = reason
    if say.tokens:
        body["usage"] = {
            "input_tokens": say.tokens[0] - say.cached,
            "output_tokens": say.tokens[1],
            "cache_read_input_tokens": say.cached,
        }
    return body
