"""The server's settings, and the resources that its routes share."""

import re
from dataclasses import dataclass, field

from roadtest.core.errors import InputError
from roadtest.core.text import Lang
from roadtest.production.live.receiver import Timing
from roadtest.store import Store
from roadtest.suite.spec.agents import is_loopback
from roadtest.world.suite_loading import Suite


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 4318
    token: str | None = field(default=None, repr=False)
    lang: Lang = "en"
    max_bytes: int = 64 << 20
    """The largest request body, both before and after decompression."""
    max_waiting: int = 16
    """How many requests may be uploading or waiting to be stored at once."""
    timing: Timing = field(default_factory=Timing)

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise InputError(f"listening on {self.host!r} needs a token; set ROADTEST_TOKEN, or give --token")
        if self.token is not None and (not self.token.strip() or re.search(r"[\0-\x1f\x7f]", self.token.strip())):
            raise InputError("the token must be one line of text, and not blank")


@dataclass(frozen=True, slots=True)
class Site:
    """The open store, suite and settings. Routes find it at `request.app.state.site`."""

    store: Store
    suite: Suite | None
    settings: Settings
