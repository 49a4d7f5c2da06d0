"""Builds error responses: an OTLP `Status` for requests to `/v1/`, and plain text for the rest."""

from collections.abc import Mapping

from google.protobuf.wrappers_pb2 import Int32Value
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from roadtest.core.jsonio import dumps

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 405: 12, 408: 4, 413: 8, 415: 3, 429: 8, 503: 14}
_RPC_INTERNAL = 13


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def error_response(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    message = message.encode("utf-8", "backslashreplace").decode()
    if not request.scope["path"].startswith("/v1/"):
        return PlainTextResponse(message, status, headers)
    code = _RPC_CODES.get(status, _RPC_INTERNAL)
    if media_type(request) != PROTOBUF:
        return Response(dumps({"code": code, "message": message}), status, headers, JSON)
    # google.rpc.Status is an integer in field 1 and a string in field 2. Joining these two messages
    # gives the same bytes, without a dependency on googleapis-common-protos.
    body = Int32Value(value=code).SerializeToString() + Status(message=message).SerializeToString()
    return Response(body, status, headers, PROTOBUF)
