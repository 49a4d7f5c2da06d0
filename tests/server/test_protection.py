"""Who gets in."""

import re
import socket
from urllib.parse import quote, quote_plus

import httpx2
import pytest

from roadtest import InputError
from tests.support.internals import Settings, Store
from tests.support.project import Project
from tests.support.server import serving


@pytest.fixture(scope="module")
def open_server(tmp_path_factory):
    with serving(Project(tmp_path_factory.mktemp("open"))) as client:
        yield client


@pytest.fixture(scope="module")
def locked_server(tmp_path_factory):
    with serving(Project(tmp_path_factory.mktemp("locked")), token="sesame") as client:
        yield client


@pytest.fixture
def stranger(locked_server):
    with httpx2.Client(base_url=locked_server.url, trust_env=False) as client:
        yield client


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("evil.test", 403), ("127.0.0.1.evil.test", 403), ("a@localhost", 403)],
)
def test_only_loopback_names_are_served_without_a_token(open_server, host, status):
    assert open_server.get("/metrics", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_may_not_write(open_server, locked_server, headers):
    for server in (open_server, locked_server):
        assert server.post("/v1/traces", json={}, headers=headers).status_code == 403
        assert server.post("/v1/traces", json={}, headers={"Origin": server.url}).status_code == 200


@pytest.mark.parametrize("path", ["/", "/metrics", "/v1/traces", "/no-such-page", "/metrics?token=guess"])
def test_every_route_needs_the_token(stranger, path):
    for headers in ({}, {"Authorization": "Bearer guess"}, {"Authorization": "Bearer"}):
        assert stranger.get(path, headers=headers).status_code == 401


def test_a_browser_trades_the_token_for_a_cookie(stranger):
    answer = stranger.get("/metrics?a=1&token=sesame")
    cookie = answer.headers["set-cookie"]
    assert (answer.status_code, answer.headers["location"]) == (303, "/metrics?a=1")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "sesame" not in cookie
    assert stranger.get("/metrics").status_code == 200


def test_signing_in_never_leads_to_another_site(stranger, locked_server):
    assert stranger.get(f"{locked_server.url}//evil.test/?token=sesame").headers["location"] == "/evil.test/"
    for target in ("//evil.test", "https://evil.test", "/\\evil.test", "/\t/evil.test", "javascript:1", "/\r\nA: b"):
        answer = stranger.post("/sign-in", params={"next": target}, data={"token": "sesame"})
        assert re.fullmatch(r"/([\w%][\w%./:]*)?", answer.headers["location"]), target
    assert 'href="//' not in stranger.get(f"{locked_server.url}//evil.test/").text


@pytest.mark.parametrize("token", ["a+b/c==", "two words", "口令 à", "clé", "100%41&#"])
def test_any_token_can_be_given_in_every_way(project, token):
    with serving(project, token=token) as server:

        def status(path, **headers):
            return httpx2.get(server.url + path, headers=headers, trust_env=False).status_code

        for spelling in (token.encode(), quote(token).encode()):
            assert status("/metrics", Authorization=b"Bearer " + spelling) == 200
        for spelling in (quote(token), quote_plus(token), quote(token, safe="+/=")):
            assert status(f"/?token={spelling}") == 303
        assert status("/metrics", Authorization=b"Bearer " + token[:-1].encode() + b"?") == 401
        assert status("/", Accept="text/html") == status("/v1/traces", Accept="text/html") == 401


def test_only_looking_adds_no_run(project):
    with serving(project) as server:
        assert server.get("/metrics").status_code == server.post("/v1/traces", json={}).status_code == 200
    with Store(project.store) as store:
        assert store.runs() == []


@pytest.mark.parametrize(
    ("host", "token"), [("0.0.0.0", None), ("", None), ("0.0.0.0", ""), ("::1", " "), ("::1", "a\nb")]
)
def test_beyond_loopback_needs_a_real_token(host, token):
    with pytest.raises(InputError, match="token"):
        Settings(host=host, token=token)


def test_a_busy_port_is_bad_usage(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("serve", "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "another program is using that port" in done.stderr
