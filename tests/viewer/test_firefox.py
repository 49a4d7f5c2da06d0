"""The viewer in Firefox, which restores a form's fields on Back in its own way.

Playwright needs a patched Firefox, so this speaks Marionette, the protocol that geckodriver uses.
"""

import json
import os
import socket
import subprocess
from itertools import takewhile

import pytest

from tests.support.project import wait_until
from tests.viewer.stocking import GOOD, stock

PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession")

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result and result.get("value")

    def _receive(self):
        length = b"".join(takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), b"")))
        return json.loads(self._stream.read(int(length)))

    def click(self, selector):
        [element] = self.send("FindElement", using="css selector", value=selector).values()
        self.send("ElementClick", id=element)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])


@pytest.fixture(scope="module")
def firefox(program, tmp_path_factory):
    profile = tmp_path_factory.mktemp("firefox")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines), encoding="utf-8")
    command = [program("firefox-esr", "firefox"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    env = {"PATH": os.environ["PATH"], "HOME": str(profile)}
    env |= {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = wait_until(lambda: file.exists() and file.read_text(encoding="utf-8").strip())
            with socket.create_connection(("127.0.0.1", int(port)), 120) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()


def assert_shows(firefox, expression, expected):
    """Waits, since a page may put its form right just after it is shown."""
    seen = []
    try:
        wait_until(lambda: seen.append(firefox.evaluate(expression)) or seen[-1] == expected, 20)
    finally:
        assert seen[-1:] == [expected]


def test_back_and_forward_leave_the_pickers_agreeing_with_the_result(server, firefox):
    for id in ("old", "good"):
        stock(server, id, GOOD)
    stock(server, "bad")
    shown = """[document.querySelector("[name=base]").value, document.querySelector("[name=candidate]").value,
        document.querySelector("main").innerText.match(/Passed|Blocked/)[0]]"""
    firefox.send("Navigate", url=f"{server.url}/compare?base=old&candidate=good")
    assert_shows(firefox, shown, ["old", "good", "Passed"])
    firefox.click("[name=base] [value=good]")
    firefox.click("[name=candidate] [value=bad]")
    firefox.click(".picker button")
    assert_shows(firefox, shown, ["good", "bad", "Blocked"])
    firefox.send("Back")
    assert_shows(firefox, shown, ["old", "good", "Passed"])
    firefox.send("Forward")
    assert_shows(firefox, shown, ["good", "bad", "Blocked"])


def test_back_leaves_the_filters_agreeing_with_the_grid(server, firefox):
    stock(server, "r")
    shown = """[document.querySelector("[name=q]").value, document.querySelector("[name=verdict]").value,
        document.querySelectorAll(".cell").length]"""
    firefox.send("Navigate", url=f"{server.url}/runs/r")
    firefox.evaluate('document.querySelector("[name=q]").value = "elm street"')
    firefox.click("[name=verdict] [value=failed]")
    firefox.click(".filters button")
    assert_shows(firefox, shown, ["elm street", "failed", 2])
    firefox.send("Back")
    assert_shows(firefox, shown, ["", "", 20])


def test_back_in_the_queue_shows_the_answer_that_was_given(server, firefox):
    stock(server, "r")
    shown = """[document.querySelector(".where")?.innerText.match(/^\\d+|blind|earlier/g),
        document.querySelector("[value=fail]")?.checked]"""
    firefox.send("Navigate", url=f"{server.url}/runs/r/review")
    firefox.evaluate('document.querySelector("[value=fail]").click()')
    firefox.click("[data-draft] button")
    assert_shows(firefox, shown, [["1", "blind"], False])
    firefox.send("Back")
    assert_shows(firefox, shown, [["1", "earlier"], True])
