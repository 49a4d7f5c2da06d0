"""Retries, pacing and the preflight."""

import asyncio
import subprocess
import sys
import tempfile
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from roadtest import InfraError, InputError
from tests.support.internals import (
    ModelCallHooks,
    ModelError,
    ModelSpec,
    RateLimiter,
    UserMessage,
    ask,
    check_model,
    retry_after,
    run_coroutine,
)
from tests.support.model_server import Fail, ModelServer, Raw, Say

both = pytest.mark.parametrize("provider", ["openai", "anthropic"])


class Impatient(ModelCallHooks):
    """Notes each wait in place of sitting through it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    async def back_off(self, seconds, error):
        self.waits.append(seconds)


def attempt(script, **settings):
    hooks = Impatient()
    with ModelServer(script) as server:
        try:
            outcome = run_coroutine(
                ask(ModelSpec(model="m", base_url=server.url, **settings), [UserMessage("hi")], hooks)
            )
        except InfraError as error:
            outcome = error
    return outcome, hooks, server


@both
def test_a_rate_limit_is_retried_once_after_the_wait_that_it_asks_for(provider):
    reply, hooks, server = attempt([Fail(429, retry_after=7), "ok"], provider=provider)
    assert (reply.content, hooks.waits, len(server.requests)) == ("ok", [7], 2)
    assert [step.error and step.error.code for step in hooks.steps] == ["RATE_LIMITED", None]


@both
def test_retries_are_bounded_and_back_off(provider):
    error, hooks, server = attempt([Fail(429, retry_after=None)], provider=provider, max_retries=3)
    assert (error.code, len(server.requests), len(hooks.steps)) == ("RATE_LIMITED", 4, 4)
    assert 0 < hooks.waits[0] < hooks.waits[1] < hooks.waits[2]


@pytest.mark.parametrize(
    ("reply", "code", "requests"),
    [
        (Fail(500), "UNAVAILABLE", 3),
        (Fail(529), "UNAVAILABLE", 3),
        (Fail(504), "TIMEOUT", 3),
        (Fail(429, retry_after=3600), "RATE_LIMITED", 1),
        (Fail(429, "insufficient_quota"), "OUT_OF_CREDIT", 1),
        (Fail(401), "UNAUTHORIZED", 1),
        (Fail(404), "NOT_FOUND", 1),
        (Fail(400), "BAD_REQUEST", 1),
    ],
)
def test_only_a_temporary_failure_is_retried(reply, code, requests):
    error, _, server = attempt([reply])
    assert (error.code, len(server.requests)) == (code, requests)


@both
@pytest.mark.parametrize(
    "body", [{"choices": [], "content": []}, {"error": "busy"}, [], b"<html>", b"\xff", b"", {"choices": [{}]}]
)
def test_a_200_with_no_reply_is_an_outage_and_not_an_empty_answer(provider, body):
    error, _, _ = attempt([Raw(body)], provider=provider, max_retries=0)
    assert isinstance(error, ModelError) and error.code == "NO_REPLY"


def test_silence_and_a_closed_port():
    error, _, server = attempt([Say("late", delay=60)], timeout=0.05, max_retries=0)
    assert error.code == "TIMEOUT"
    with pytest.raises(ModelError, match="UNAVAILABLE"):
        run_coroutine(ask(ModelSpec(model="m", base_url=server.url, max_retries=0), [UserMessage("hi")]))


@both
@pytest.mark.parametrize("padding", [0, 310])
def test_an_echoed_key_is_in_no_step_message_or_traceback(provider, padding):
    key, token = "sk-" + "CANARY" * 8, "CANARY-TOKEN"
    script = [Fail(401, "x" * padding + f"密钥 {key} and {token}")]
    error, hooks, _ = attempt(script, provider=provider, api_key=key, headers={"X-Auth": f"Bearer {token}"})
    assert "CANA" not in "".join(traceback.format_exception(error)) + repr(error) + repr(hooks.steps)
    assert error.__context__ is None
    assert "密钥" in str(error)


def test_each_way_to_write_retry_after():
    soon = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < retry_after({"retry-after": soon}) <= 3600
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert [retry_after({"retry-after": text}) for text in ("1.5", "-1", "nan", "soon")] == [1.5, 0, None, None]


def test_the_preflight_stops_for_credentials_but_not_for_an_outage():
    def check(reply):
        with ModelServer([reply]) as server:
            return run_coroutine(check_model(ModelSpec(model="m", base_url=server.url))), len(server.requests)

    assert check("OK") == (None, 1)
    for status in (429, 500):
        warning, requests = check(Fail(status))
        assert f"HTTP {status}" in warning.en and requests == 1
    for status in (401, 403):
        with pytest.raises(InputError, match="api_key"):
            check(Fail(status))


@pytest.fixture
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.mark.usefixtures("own_temporary_folder")
def test_requests_keep_their_distance():
    async def burst(spec, hooks):
        await asyncio.gather(*(ask(spec, [UserMessage("hi")], hooks) for _ in range(4)))

    hooks = ModelCallHooks()
    with ModelServer(["ok"]) as server:
        spec = ModelSpec(model="m", base_url=server.url, requests_per_minute=300)
        asyncio.run(burst(spec, hooks))
    starts = sorted(step.start for step in hooks.steps)
    assert len(starts) == 4 and all(start >= 0.2 * n for n, start in enumerate(starts))


@pytest.mark.usefixtures("own_temporary_folder")
def test_processes_share_one_rate():
    source = f"import asyncio, {RateLimiter.__module__} as m; asyncio.run(m.RateLimiter('shared', 0.01).wait())"
    subprocess.run([sys.executable, "-c", source], check=True)
    asyncio.run(RateLimiter("another", 0.01).wait())
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(RateLimiter("shared", 0.01).wait(), 0.1))
