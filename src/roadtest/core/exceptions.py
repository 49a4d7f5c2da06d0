"""Classifying another library's exception by its class names and HTTP status, without importing that library."""

from typing import Literal

ExceptionKind = Literal["timeout", "connection", "rate_limit", "credentials", "unavailable", "other"]

_KIND_BY_STATUS: dict[int, ExceptionKind] = {
    401: "credentials",
    402: "unavailable",  # the account is out of credit
    403: "credentials",
    408: "timeout",
    429: "rate_limit",
    504: "timeout",
}
_KIND_BY_NAME: dict[ExceptionKind, tuple[str, ...]] = {
    "timeout": ("timeout", "deadlineexceeded"),
    "rate_limit": ("ratelimit",),
    "connection": ("connection", "transport", "network", "protocol", "brokenpipe", "disconnect", "servicerequest"),
}


def classify_exception(error: BaseException) -> ExceptionKind:
    """Says what kind of failure an exception stands for. Its HTTP status decides first, and then its class names."""
    status = _http_status(error)
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    names = " ".join(cls.__name__ for cls in type(error).__mro__).lower()
    for kind, words in _KIND_BY_NAME.items():
        if any(word in names for word in words):
            return kind
    return "unavailable" if 500 <= status < 600 else "other"


def _http_status(error: BaseException) -> int:
    """Returns the status from wherever the common SDKs keep it, or 0."""
    response = getattr(error, "response", None)
    candidates = (
        getattr(error, "status_code", None),
        getattr(response, "status_code", None),
        getattr(error, "code", None),  # Google's SDKs and urllib
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,  # botocore
    )
    return next((status for status in candidates if isinstance(status, int)), 0)
