"""The endpoint's `/model` route: finds the trial of each request to a model, and hands the request to the proxy."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.types import Send

from roadtest.agents.context import TrialContext
from roadtest.agents.proxy.forwarding import Forwarder, Refusal, read_body
from roadtest.agents.remote.trials import RemoteTrial, TrialRoutes
from roadtest.core.text import Text

_PATH = re.compile(r"(?:/trial/(?P<secret>[^/]+))?/model(?:\.(?P<variable>\w+))?/(?P<rest>.*)")
TOKEN_HEADER = "X-Roadtest-Token"
"""The gateway's token cannot go in `Authorization` here, since that holds the provider's key."""

_NO_TOKEN = Text(
    f"a request to the model proxy lacked the gateway's token; send it as the header `{TOKEN_HEADER}`",
    f"发往模型代理的请求缺少网关令牌；请放在请求头 `{TOKEN_HEADER}` 中发送",
)
_NO_TRIAL = Text(
    "a request to the model proxy named no trial while several were running",
    "多个试验同时运行时，有发往模型代理的请求未指明所属试验",
)


class ModelRoute:
    def __init__(self, trials: TrialRoutes, forwarder: Forwarder, *, stable: bool, token: str | None) -> None:
        self.forwarder = forwarder
        self._trials, self._stable, self._token = trials, stable, token
        self._saw_named = self._saw_unnamed = False
        self._one_at_a_time = asyncio.Lock()

    @asynccontextmanager
    async def admit(self, context: TrialContext) -> AsyncIterator[None]:
        """Wraps a conversation. At a stable endpoint, trials take turns until the agent shows that it names them."""
        with context.paused():
            await self._one_at_a_time.acquire()
        runs_alone = self._stable and (self._saw_unnamed or not self._saw_named)
        if not runs_alone:
            self._one_at_a_time.release()
        try:
            yield
        finally:
            if runs_alone:
                self._one_at_a_time.release()

    async def serve(self, request: Request, named: str | None, send: Send) -> None:
        """Answers a request. `named` is the trial that its headers name."""
        try:
            await self._forward(request, named, send)
        except Refusal as refusal:
            await refusal.response(request)(request.scope, request.receive, send)

    def serves(self, path: str) -> bool:
        return _PATH.fullmatch(path) is not None

    async def _forward(self, request: Request, named: str | None, send: Send) -> None:
        path = _PATH.fullmatch(request.scope["path"])
        assert path is not None
        if (secret := path["secret"]) is None:
            self._check_token(request, named)
        trial = self._trials.find(secret or named) if secret or named else self._only_trial()
        if trial is None or (secret and trial.secret != secret):
            raise Refusal(404, "there is no such trial")
        self._saw_named |= bool(secret or named)
        body = await read_body(request)
        if self._trials.running(trial.secret) is None:
            if b'"tools"' in body or b'"functions"' in body:
                self._trials.record_late_request(trial.secret, None)
            raise Refusal(404, "the trial is over")
        await self.forwarder.serve(trial.context, request, body, (path["variable"], path["rest"]), send)

    def _check_token(self, request: Request, named: str | None) -> None:
        if not self._stable:
            raise Refusal(404, "there is no such route")
        given = request.headers.get(TOKEN_HEADER, "").encode("latin-1")
        if self._token is not None and not hmac.compare_digest(given, self._token.encode()):
            self._trials.stop_as_outage(named, _NO_TOKEN)
            raise Refusal(401, _NO_TOKEN.en)

    def _only_trial(self) -> RemoteTrial | None:
        self._saw_unnamed = True
        running = self._trials.candidates(None)
        if len(running) > 1:
            self._trials.stop_as_outage(None, _NO_TRIAL)  # they are run again, one at a time
            raise Refusal(400, _NO_TRIAL.en)
        return next(iter(running), None)
