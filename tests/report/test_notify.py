"""Webhooks, against a server of our own that answers as each service does."""

import base64
import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from roadtest import InputError
from tests.report.samples import sample
from tests.support.internals import load_suite, send_notifications

KEY = "k3y-0f-the-h00k"
OK = {"slack": "ok", "feishu": '{"code":0,"msg":"success"}', "dingtalk": '{"errcode":0}', "wecom": '{"errcode":0}'}
TRACE = "https://viewer.example/runs/20260301-090000-000001/trials/refund_after_timeout.0.0"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        status, text = self.server.reply or (200, OK[self.path.split("/")[1]])
        if status is None:
            self.server.over.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.replace("PATH", self.path).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    server.posts, server.reply, server.over = [], None, threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for service in OK:
        monkeypatch.setenv(f"HOOK_{service}", f"http://127.0.0.1:{server.server_port}/{service}/send?key={KEY}")
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def suite(tmp_path):
    def load(*notify):
        (tmp_path / "roadtest.yaml").write_text(json.dumps({"rules": [{"never": "x"}], "notify": notify}), "utf-8")
        return load_suite(tmp_path)

    return load


def to(service, **more):
    return {service: f"${{HOOK_{service}}}", "viewer_url": "https://viewer.example/", **more}


def signature(key, text):
    return base64.b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


def test_each_service_gets_its_own_shape_with_links_to_failed_traces(hook, suite):
    assert (
        send_notifications(suite(to("slack"), to("feishu", lang="zh"), to("dingtalk"), to("wecom")), sample()[0]) == []
    )
    slack, feishu, dingtalk, wecom = (json.loads(body) for _, body in hook.posts)
    assert "Blocked" in slack["text"]
    assert [block["type"] for block in slack["blocks"][:2]] == ["header", "section"]
    assert any(f"<{TRACE}|Open the trace>" in block["text"]["text"] for block in slack["blocks"])
    post = feishu["content"]["post"]["zh_cn"]
    assert (feishu["msg_type"], "阻止发布" in post["title"]) == ("post", True)
    assert any({"tag": "a", "text": "查看轨迹", "href": TRACE} in paragraph for paragraph in post["content"])
    assert dingtalk["msgtype"] == wecom["msgtype"] == "markdown"
    assert "Blocked" in dingtalk["markdown"]["title"]
    for text in (dingtalk["markdown"]["text"], wecom["markdown"]["content"]):
        assert "5 safety events" in text
        assert f"[Open the trace]({TRACE})" in text


def test_with_no_viewer_a_command_stands_for_the_link(hook, suite):
    send_notifications(suite({"wecom": "${HOOK_wecom}"}), sample()[0])
    assert b"roadtest show 20260301-090000-000001 refund_after_timeout.0.0" in hook.posts[0][1]


def test_signatures(hook, suite):
    send_notifications(suite(to("feishu", secret="SEC1"), to("dingtalk", secret="SEC2")), sample()[0])
    feishu = json.loads(hook.posts[0][1])
    assert feishu["sign"] == signature(f"{feishu['timestamp']}\nSEC1", "")
    query = parse_qs(urlsplit(hook.posts[1][0]).query)
    assert (query["key"], query["sign"]) == ([KEY], [signature("SEC2", f"{query['timestamp'][0]}\nSEC2")])
    for seconds in (int(feishu["timestamp"]), int(query["timestamp"][0]) / 1000):
        assert abs(seconds - time.time()) < 3600


def test_users_text_calls_nobody_and_stays_within_each_limit(hook, suite):
    noisy = '<!channel><@all><at user_id="all">[x](y)\ud800'
    report, _ = sample({f"t{n}": [f"wrong{n}"] for n in range(20)}, lambda word: noisy + word + "&长" * 2000)
    assert send_notifications(suite(*map(to, OK)), report) == []
    slack, feishu, dingtalk, wecom = (body for _, body in hook.posts)
    assert all(
        b"channel" in body and b"<!" not in body and b"<@" not in body and b"<at" not in body for _, body in hook.posts
    )
    assert all(len(block["text"]["text"]) <= 3000 for block in json.loads(slack)["blocks"])
    assert max(len(feishu), len(dingtalk)) < 20_000
    assert len(json.loads(wecom)["markdown"]["content"].encode()) <= 4096
    assert b"[x](y)" not in dingtalk + wecom


@pytest.mark.parametrize(("story", "sent"), [("pass", 1), ("lost", 2), ("wrong", 3)])
def test_when(hook, suite, story, sent):
    hooks = [to("slack"), to("slack", when="not_passed"), to("slack", when="blocked")]
    send_notifications(suite(*hooks), sample({"refund": [story]})[0])
    assert len(hook.posts) == sent


@pytest.mark.parametrize(
    ("service", "reply", "said"),
    [
        ("feishu", (200, '{"code":19021,"msg":"sign match fail"}'), "19021"),
        ("dingtalk", (200, '{"errcode":310000,"errmsg":"keywords not in content"}'), "keywords"),
        ("wecom", (200, '{"errcode":93000,"errmsg":"invalid webhook url PATH"}'), "93000"),
        ("wecom", (200, "<html>Sign in</html>"), "Sign in"),
        ("slack", (404, "no_service PATH"), "HTTP 404 no_service"),
        ("slack", (302, ""), "HTTP 302"),
        ("slack", (None, ""), "in time"),
    ],
)
def test_a_refusal_is_a_warning_without_the_url(hook, suite, service, reply, said):
    hook.reply = reply
    [warning] = send_notifications(suite(to(service)), sample()[0], timeout=0.2 if reply[0] is None else 10)
    assert said in warning.en
    assert KEY not in warning.en + warning.zh


def test_the_url_is_not_logged(hook, suite, caplog):
    caplog.set_level("DEBUG")
    assert send_notifications(suite(to("slack")), sample()[0]) == []
    assert len(hook.posts) == 1
    assert KEY not in caplog.text


def test_one_bad_webhook_does_not_stop_the_next(hook, suite, monkeypatch):
    monkeypatch.delenv("HOOK_slack")
    monkeypatch.setenv("HOOK_feishu", f"http://127.0.0.1:{hook.server_port}/with\ttab/{KEY}")
    monkeypatch.setenv("HOOK_dingtalk", KEY)
    warnings = [str(each) for each in send_notifications(suite(*map(to, OK)), sample()[0])]
    assert (len(warnings), len(hook.posts)) == (3, 1)
    assert "HOOK_slack is not set" in warnings[0]
    assert KEY not in "".join(warnings)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({}, "exactly one"),
        (to("slack") | to("wecom"), "exactly one"),
        (to("slack", secret="x"), "sign"),
        ({"slack": "x"}, "URL"),
    ],
)
def test_mistakes_are_found_on_loading(suite, entry, said):
    with pytest.raises(InputError, match=said):
        suite(entry)
