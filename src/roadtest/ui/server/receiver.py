"""`POST /v1/traces`, as the OTLP/HTTP specification has it, and `POST /v1/signals`."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Final

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from roadtest.core.bodies import ENCODINGS, TooLarge, decompress
from roadtest.core.jsonio import dumps
from roadtest.production.live.receiver import Receiver, read_signals
from roadtest.production.live.spans import Receipt
from roadtest.production.triage.redaction import intake_redactor
from roadtest.store.database import StoreError
from roadtest.traces.fields import parse
from roadtest.traces.spans.otlp import read_otlp
from roadtest.ui.server.errors import JSON, PROTOBUF, error_response, media_type
from roadtest.ui.server.metrics import RejectionCounters
from roadtest.ui.server.site import Site

_UPLOAD_SECONDS: Final = 30
_PRUNE_SECONDS: Final = 60
_log = logging.getLogger("roadtest.serve")


class Intake:
    """Stores requests one at a time, on one thread. When too many are waiting, further ones get HTTP 429."""

    def __init__(self, site: Site, rejections: RejectionCounters) -> None:
        self._settings, self._rejections = site.settings, rejections
        redactor = intake_redactor(site.suite, site.store.database.name)
        self._receiver = Receiver(site.store, site.suite, site.settings.timing, redactor)
        self._worker = ThreadPoolExecutor(1, "roadtest-intake")
        self._waiting = 0

    def routes(self) -> list[Route]:
        return [
            Route("/v1/traces", self._traces, methods=["POST"]),
            Route("/v1/signals", self._signals, methods=["POST"]),
        ]

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        stop = threading.Event()
        sweeper = threading.Thread(target=self._sweep, args=(stop,), name="roadtest-sweep", daemon=True)
        sweeper.start()
        try:
            yield
        finally:
            stop.set()
            self._worker.shutdown(cancel_futures=True)
            sweeper.join(5)

    async def _traces(self, request: Request) -> Response:
        return await self._take(request, (PROTOBUF, JSON), self._store_spans)

    async def _signals(self, request: Request) -> Response:
        return await self._take(request, (JSON,), self._store_signals)

    async def _take(self, request: Request, kinds: tuple[str, ...], store: Callable[[bytes, str], bytes]) -> Response:
        kind, encoding = media_type(request), request.headers.get("content-encoding", "").strip().lower()
        if kind not in kinds:
            return error_response(request, 415, f"the Content-Type should be {' or '.join(kinds)}")
        if encoding not in ENCODINGS:
            return error_response(
                request, 415, "the Content-Encoding should be gzip, or none", {"Accept-Encoding": "gzip"}
            )
        if self._waiting >= self._settings.max_waiting:
            return error_response(request, 429, "too many requests are waiting to be stored", {"Retry-After": "1"})
        self._waiting += 1
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                body = await request.body()
            job = self._worker.submit(lambda: store(self._decompress(body, encoding), kind))
            return Response(await asyncio.wrap_future(job), media_type=kind)
        except (TimeoutError, ClientDisconnect):
            return error_response(request, 408, "the body did not arrive in time")
        except StoreError as error:
            _log.error("%s", error)
            return error_response(
                request, 503, "the store cannot be written to; nothing was kept", {"Retry-After": "2"}
            )
        finally:
            self._waiting -= 1

    def _decompress(self, body: bytes, encoding: str) -> bytes:
        try:
            return decompress(body, encoding, self._settings.max_bytes)
        except ValueError as error:
            raise HTTPException(413 if isinstance(error, TooLarge) else 400, str(error)) from None

    def _store_spans(self, data: bytes, kind: str) -> bytes:
        try:
            readings = read_otlp(data, json=kind == JSON) if data else []
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, str(error)) from None
        receipt = self._receiver.take_spans(readings)
        self._rejections.spans.inc(len(receipt.rejected))
        return _export_response(receipt, kind)

    def _store_signals(self, data: bytes, _: str) -> bytes:
        try:
            signals = read_signals(parse(data))
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, str(error)) from None
        attached = self._receiver.take_signals(signals) if signals else 0
        return dumps({"attached": attached, "waiting": len(signals) - attached})

    def _sweep(self, stop: threading.Event) -> None:
        """Periodically grades silent conversations and drops old spans. It first gives exporters time to resend."""
        settle, pruned = self._settings.timing.settle, -float(_PRUNE_SECONDS)
        pause = settle
        while not stop.wait(pause):
            try:
                busy = self._receiver.settle()
                if time.monotonic() - pruned > _PRUNE_SECONDS and not self._receiver.prune():
                    pruned = time.monotonic()
                pause = 0.01 if busy else min(settle / 4, 1)
            except Exception as error:
                _log.error("traces could not be settled: %s", error, exc_info=not isinstance(error, StoreError))
                pause = max(settle, 1)


def _export_response(receipt: Receipt, kind: str) -> bytes:
    count = len(receipt.rejected)
    why = "; ".join(list(dict.fromkeys(receipt.rejected))[:3]).encode("utf-8", "backslashreplace").decode()
    if kind == JSON:
        return dumps({"partialSuccess": {"rejectedSpans": str(count), "errorMessage": why}} if count else {})
    response = ExportTraceServiceResponse()
    if count:
        response.partial_success.rejected_spans, response.partial_success.error_message = count, why
    return bytes(response.SerializeToString())
