"""One request to a model and its reply. Every model call passes through `Exchange.send`, whoever makes it.

The code is async, but waits for nothing except its `Send` function. With one that blocks, it needs no event loop.
"""

import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from roadtest.core.jsonio import dumps, loads
from roadtest.models.codecs import Body, ModelRequest
from roadtest.traces.fields import mapping
from roadtest.traces.messages import openai_chat

Headers = list[tuple[str, str]]
"""With names in lower case."""

_EVENT_END = re.compile(rb"\r?\n\r?\n|\r\r")
_OPTION_REFUSED = re.compile(rb"stream_options|include_usage|(?i:request signature)")


class HttpReply:
    """An HTTP response with its whole body. Subclasses read the body as it comes."""

    def __init__(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self.status, self.headers, self._body = status, headers, body

    async def read(self) -> bytes:
        """Returns the next piece of the body, without any content encoding. At the end it returns no bytes."""
        body, self._body = self._body, b""
        return body

    async def close(self) -> None:
        """Releases the connection."""

    async def read_all(self) -> bytes:
        pieces = []
        try:
            while piece := await self.read():
                pieces.append(piece)
        finally:
            await self.close()
        return b"".join(pieces)


Send = Callable[[bytes], Awaitable[HttpReply]]
"""Sends a request with this body to the provider."""


@dataclass(slots=True)
class Outcome:
    """A provider's reply. It is the same whether the reply was streamed or not."""

    status: int
    response: Body | None
    """The JSON object in the body, or the one that a stream adds up to. None if it was neither."""
    text: str = ""
    """The body, if `response` is None."""
    headers: Headers = field(default_factory=list)
    seconds: float = 0.0
    complete: bool = True
    """False if a stream ended, or was abandoned, before the model had finished."""
    broke_off: bool = False
    """It was the server that ended the stream early, not the reader."""
    replayed: bool = False

    def as_reply(self, request: ModelRequest) -> HttpReply:
        """Writes it as the reply to a request: as a stream, if the request asked for one."""
        headers = [(name, value) for name, value in self.headers if name != "content-type"]
        if self.response is None:
            return HttpReply(self.status, self.headers, self.text.encode())
        if not (request.streamed and self.status == 200):
            return HttpReply(self.status, [*headers, ("content-type", "application/json")], dumps(self.response))
        events = request.codec.write_stream(self.response)
        if request.codec is openai_chat:
            shown = [event for event in events if not (_lacks_usage(request) and _is_usage_chunk(event))]
            pieces = [*(b"data: %s\n\n" % dumps(event) for event in shown), b"data: [DONE]\n\n"]
        else:
            pieces = [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), dumps(event)) for event in events]
        return HttpReply(200, [*headers, ("content-type", "text/event-stream")], b"".join(pieces))


class Recording(Protocol):
    """Keeps the exchanges of one trial, and may answer in the provider's place. It is called from any thread."""

    def has_reply(self, request: ModelRequest) -> bool:
        """Whether the request was recorded."""

    def answer(self, request: ModelRequest) -> Outcome | None:
        """Returns the reply to give, or None to have the request sent. It raises if the trial may send none."""

    def store(self, request: ModelRequest, outcome: Outcome) -> None:
        """Is told of the reply to each request that was sent."""

    def count_cost(self, cost_usd: float | None, *, replayed: bool) -> None:
        """Is told what each reply cost, or would have cost if `answer` gave it."""

    def stop_if_offline(self) -> None:
        """Is told of any other request to a provider, such as for embeddings. It raises under `--offline`."""

    def pass_through(self) -> None:
        """Is told that a request is about to be sent unrecorded. It raises if the trial may send none."""


class Exchange:
    """Sends one request, and reads the reply while passing it on."""

    def __init__(
        self,
        request: ModelRequest,
        recording: Recording | None,
        on_end: Callable[[Outcome], None] | None = None,
        hide: Callable[[str], str] = str,
    ) -> None:
        """`on_end` is called once, before the reader gets the last bytes. What it raises reaches the reader.

        `hide` masks the request's credentials in an error that is recorded, since that may echo them.
        """
        self._hide = hide
        self.request = request
        self.outcome: Outcome | None = None
        self._recording, self._on_end = recording, on_end
        self._began = time.monotonic()
        self._stream: _Stream | None = None

    async def send(self, send: Send) -> HttpReply:
        """Returns the reply. A stream is returned as soon as it starts, and any other reply when it is whole."""
        request = self.request
        if self._recording is not None and (recorded := self._recording.answer(request)) is not None:
            self._end(recorded)
            return recorded.as_reply(request)
        reply, added_usage = await self._send_asking_for_usage(send)
        media = dict(reply.headers).get("content-type", "")
        if reply.status == 200 and ("event-stream" in media or (request.streamed and "json" not in media)):
            self._stream = _Stream(reply, request, added_usage, self._end_live)
            return self._stream
        body = await reply.read_all()
        try:
            outcome = Outcome(reply.status, loads(body, dict), headers=reply.headers)
        except (ValueError, RecursionError):
            outcome = Outcome(reply.status, None, _readable(body), reply.headers)
        self._end_live(outcome)
        return HttpReply(reply.status, reply.headers, body)

    def abandon(self) -> None:
        """Ends a stream that its reader neither finished nor closed, with what has come so far."""
        if self._stream is not None:
            self._stream.end()

    async def _send_asking_for_usage(self, send: Send) -> tuple[HttpReply, bool]:
        """A chat stream reports usage only on request. If the server refuses that option, it is left out."""
        request = self.request
        if _lacks_usage(request):
            options = {**mapping(request.body.get("stream_options")), "include_usage": True}
            reply = await send(dumps({**request.body, "stream_options": options}))
            if reply.status not in (400, 401, 403, 422):
                return reply, True
            if not _OPTION_REFUSED.search(body := await reply.read_all()):
                return HttpReply(reply.status, reply.headers, body), False
        return await send(request.encoded), False

    def _end_live(self, outcome: Outcome) -> None:
        outcome.seconds = time.monotonic() - self._began
        if self._recording is not None:
            self._recording.store(self.request, self._without_credentials(outcome))
        self._end(outcome)

    def _without_credentials(self, outcome: Outcome) -> Outcome:
        if outcome.response is None:
            return replace(outcome, text=self._hide(outcome.text))
        if outcome.status == 200 and not outcome.response.get("error"):
            return outcome
        hidden = self._hide(dumps(outcome.response).decode())
        try:
            return replace(outcome, response=loads(hidden, dict))
        except ValueError:  # the key is also a number or a word of JSON's
            return replace(outcome, response=None, text=hidden)

    def _end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        if self._on_end is not None:
            self._on_end(outcome)


class _Stream(HttpReply):
    """Server-sent events, which are parsed as they pass."""

    def __init__(
        self, source: HttpReply, request: ModelRequest, hide_usage: bool, on_end: Callable[[Outcome], None]
    ) -> None:
        super().__init__(source.status, source.headers)
        self._source, self._codec, self._hide_usage, self._on_end = source, request.codec, hide_usage, on_end
        self._unfinished = bytearray()
        self._events: list[Body] = []
        self._is_readable = True
        self._model_finished = False
        self._ended = False

    async def read(self) -> bytes:
        while piece := await self._read_source():
            if shown := self._take(piece):
                return shown
        return self._take_rest()

    async def close(self) -> None:
        """Reads on if only the usage is missing, since an agent may stop reading at the model's last word."""
        try:
            while self._model_finished and not self._ended and await self.read():
                pass
        finally:
            await self._source.close()
            self.end()

    def end(self, *, by_server: bool = False) -> None:
        if self._ended:
            return
        self._ended = True
        try:
            response = self._codec.read_stream(self._events) if self._is_readable else None
        except (ValueError, TypeError):
            response = None
        complete = self._model_finished
        broke_off = by_server and not complete
        self._on_end(Outcome(self.status, response, headers=self.headers, complete=complete, broke_off=broke_off))

    async def _read_source(self) -> bytes:
        try:
            return await self._source.read()
        except Exception:
            self.end(by_server=True)
            raise

    def _take(self, piece: bytes) -> bytes:
        """Parses the events that this piece completes, and returns the bytes to pass on."""
        searched = max(0, len(self._unfinished) - 3)
        self._unfinished += piece
        ends = [found.end() for found in _EVENT_END.finditer(self._unfinished, searched)]
        events = [bytes(self._unfinished[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del self._unfinished[: ends[-1] if ends else 0]
        shown = b"".join([event for event in events if self._parse(event)])
        return shown if self._hide_usage else piece

    def _take_rest(self) -> bytes:
        """Handles the end of the body, where the last event may lack its blank line."""
        rest, self._unfinished = bytes(self._unfinished), bytearray()
        was_readable = self._is_readable and bool(self._events)
        is_shown = self._parse(rest)
        self._is_readable = was_readable  # an event that was cut short is no other format
        self.end(by_server=True)
        return rest if self._hide_usage and is_shown else b""

    def _parse(self, lines: bytes) -> bool:
        """Takes in one event, and returns whether the reader is to see it."""
        data = b"\n".join(line[5:] for line in lines.splitlines() if line.startswith(b"data:")).strip()
        if data == b"[DONE]":
            self._model_finished = True
            self.end()
        if data in (b"", b"[DONE]"):
            return True
        try:
            event = loads(data, dict)
            self._model_finished |= self._codec.ends_reply(event)
        except (ValueError, RecursionError):
            self._is_readable = False
            return True
        self._events.append(event)
        if self._model_finished and self._codec is not openai_chat:
            self.end()
        return not (self._hide_usage and _is_usage_chunk(event))


def _readable(body: bytes) -> str:
    """Returns a body that is no JSON object as text, without the escapes of any other JSON value."""
    try:
        return json.dumps(json.loads(body), ensure_ascii=False)
    except (ValueError, RecursionError):
        return body.decode("utf-8", "replace")


def _lacks_usage(request: ModelRequest) -> bool:
    is_chat_stream = request.streamed and request.codec is openai_chat
    return is_chat_stream and not mapping(request.body.get("stream_options")).get("include_usage")


def _is_usage_chunk(event: Body) -> bool:
    return bool(event.get("usage")) and not event.get("choices")
