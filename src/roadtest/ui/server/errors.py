"""Builds error responses: an OTLP `Status` for requests to `/v1/`, a page for a browser, or plain text."""

from collections.abc import Mapping

from google.protobuf.wrappers_pb2 import Int32Value
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from roadtest.core.jsonio import dumps
from roadtest.core.text import Text, verbatim
from roadtest.store.database import StoreError
from roadtest.ui.server.viewer.page_request import PageRequest

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 405: 12, 408: 4, 413: 8, 415: 3, 429: 8, 503: 14}
_RPC_INTERNAL = 13
_BUG = Text("this is a bug in roadtest; the server's log has the details", "这是 roadtest 的缺陷，详情见服务器日志")
_NO_ROUTE = {
    404: Text("there is no page at this address", "这个地址没有对应的页面"),
    405: Text(
        "this address does not take that kind of request; go back, and use the page's own links and buttons",
        "这个地址不接受此类请求；请返回，使用页面上的链接和按钮",
    ),
}


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_from_browser(request: Request) -> bool:
    """Whether the request asks for a page to show to a person."""
    return "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/v1/")


def handle_error(request: Request, error: Exception) -> Response:
    """Answers a request that matched no route, or whose route raised an exception."""
    if isinstance(error, HTTPException):
        return error_response(request, error.status_code, _NO_ROUTE.get(error.status_code, error.detail), error.headers)
    if isinstance(error, StoreError):
        return error_response(request, 503, error.text, {"Retry-After": "2"})
    return error_response(request, 500, _BUG)


def error_response(
    request: Request, status: int, reason: Text | str, headers: Mapping[str, str] | None = None
) -> Response:
    message = str(reason).encode("utf-8", "backslashreplace").decode()
    if not request.scope["path"].startswith("/v1/"):
        if not (is_from_browser(request) or status in _NO_ROUTE):
            return PlainTextResponse(message, status, headers)
        page = PageRequest(request).error_page(status, [verbatim(reason) if isinstance(reason, str) else reason])
        page.headers.update(headers or {})
        return page
    code = _RPC_CODES.get(status, _RPC_INTERNAL)
    if media_type(request) != PROTOBUF:
        return Response(dumps({"code": code, "message": message}), status, headers, JSON)
    # google.rpc.Status is an integer in field 1 and a string in field 2. Joining these two messages
    # gives the same bytes, without a dependency on googleapis-common-protos.
    body = Int32Value(value=code).SerializeToString() + Status(message=message).SerializeToString()
    return Response(body, status, headers, PROTOBUF)
