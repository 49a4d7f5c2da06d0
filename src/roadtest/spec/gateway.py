"""The stable endpoint, for an agent that runs on another host or connects to its tools only once."""

import ipaddress
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from roadtest.spec.base import Name, Spec


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def check_url(url: str, key: str) -> None:
    """Raise ValueError unless `url` is an HTTP URL. The message omits the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"`{key}` must be a URL that starts with http:// or https://")


def is_literal(*values: str | None) -> bool:
    """Tell whether the values are free of `${VAR}`, and so can be checked before it is expanded."""
    return not any("${" in (value or "") for value in values)


class GatewaySpec(Spec):
    bind: Name
    """`host:port` to listen on, such as `0.0.0.0:8700`. A port alone is on loopback."""
    public_url: Name | None = None
    """The address at which the agent reaches it, such as `http://host.docker.internal:8700`."""
    token: str | None = Field(None, repr=False)
    """What the agent sends as `Authorization: Bearer ...`. Required beyond loopback. Write `${VAR}`."""

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.bind.rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError("`bind` must be host:port, such as 127.0.0.1:8700")
        return host.strip("[]") or "127.0.0.1", int(port)

    def check(self) -> None:
        """Raise ValueError if the address is malformed, or is open to other machines without a token."""
        host, _ = self.address
        if not is_loopback(host) and not (self.token or "").strip():
            raise ValueError('listening beyond loopback needs a token; add `token: "${GATEWAY_TOKEN}"` and set that')
        if self.public_url is None and host in ("0.0.0.0", "::"):
            raise ValueError("listening on every address needs `public_url`, at which the agent reaches this machine")
        if self.public_url is not None and is_literal(self.public_url):
            check_url(self.public_url, "public_url")

    @model_validator(mode="after")
    def _check_if_literal(self) -> Self:
        if is_literal(self.bind):
            self.check()
        return self
