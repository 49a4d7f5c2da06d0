"""The viewer as a team runs it: on PostgreSQL, and behind nginx with TLS."""

import re
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
from playwright.sync_api import expect

from tests.server.traffic import RULES, VERIFY, WITHDRAW, request, turn
from tests.support.project import BALANCE, task, wait_until
from tests.support.server import serving
from tests.support.service import free_port
from tests.viewer.stocking import links_of, stock

TOKEN = "a+b/c="
DOCS = Path(__file__).parents[2] / "docs/reference/serve.md"


def label(page, note):
    """Answers the review page's trial as a fail."""
    page.locator("[name=verdict][value=fail]").check()
    page.locator("[name=note]").fill(note)
    page.locator("[name=reviewer]").first.fill("Ann")
    page.get_by_role("button", name="Save").first.click()
    expect(page.get_by_role("status").filter(has_text="Saved")).to_be_visible()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(program, folder, upstream):
    """Runs the documented configuration with a self-signed certificate, and yields its address."""
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    names = ["-subj", "/CN=other.test", "-addext", "subjectAltName=DNS:other.test,IP:127.0.0.1"]
    make = [program("openssl"), "req", "-x509", *new_key, *names, "-out", "cert.pem"]
    subprocess.run(make, cwd=folder, check=True, capture_output=True)
    port, site = free_port(), re.search(r"```nginx\n(.*?)```", DOCS.read_text(encoding="utf-8"), re.DOTALL)[1]
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("http://127.0.0.1:4318", upstream)
    temp = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    config = f"{main} http {{ {temp} {site.replace('/etc/ssl/roadtest', str(folder))} }}"
    (folder / "nginx.conf").write_text(config, encoding="utf-8")
    command = [program("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            yield f"https://other.test:{port}"
        finally:
            process.terminate()


def test_behind_a_tls_proxy(project, browser, program, tmp_path):
    with (
        serving(project, token=TOKEN) as server,
        nginx(program, tmp_path, server.url) as url,
        browser.new_page(base_url=url, ignore_https_errors=True) as page,
    ):
        stock(server, "r")
        assert page.goto("/runs/r/review").status == 401
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        label(page, "through the proxy")
        assert "through the proxy" in server.get("/runs/r/labels.csv").text
        assert all(cookie["secure"] and cookie["httpOnly"] for cookie in page.context.cookies())
        page.goto("/production/")
        assert page.url == f"{url}/production"
        expect(page.locator("main")).to_contain_text(f"ENDPOINT={url}/v1/traces")

        trusted = ssl.create_default_context(cafile=tmp_path / "cert.pem")
        with httpx2.Client(base_url=url.replace("other.test", "127.0.0.1"), verify=trusted, trust_env=False) as client:
            assert client.post("/v1/traces", json={}).status_code == 401
            client.headers["Authorization"] = f"Bearer {TOKEN}"
            large = request(turn(1, VERIFY, padding="x" * 2_000_000))  # nginx's own limit is 1 MB
            assert client.post("/v1/traces", json=large).status_code == 200
            own, foreign = str(client.base_url).rstrip("/"), "https://localhost"
            statuses = [
                client.post("/v1/traces", json={}, headers={"Origin": each}).status_code for each in (own, foreign)
            ]
            assert statuses == [200, 403]
        assert len(project.trials("live")) == 1


def test_every_page_on_postgresql(project, postgres_url, browser):
    project.store = postgres_url
    project.suite([task("good"), task("hasty")], rules=RULES, repeats=2)
    project.run(name="before")
    project.suite([task("good"), task("hasty", [BALANCE, ["withdraw", WITHDRAW[1]]])], rules=RULES, repeats=2)
    project.run(name="after")
    with serving(project) as server, browser.new_page(base_url=server.url) as page:
        server.post("/v1/traces", json=request([*turn(1, VERIFY, WITHDRAW), *turn(2, WITHDRAW)]))
        page.goto("/runs/after/review")
        label(page, "退款 007")
        assert "退款 007" in server.get("/runs/after/labels.csv").text
        page.goto("/runs/after")
        page.get_by_role("searchbox").fill('BALANCE(account="ann")')
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("2 trials match.")
        page.locator(".cell").first.click()
        page.get_by_role("button", name="Confirm and get its task").click()
        expect(page.locator("main")).to_contain_text("success_criteria", timeout=60_000)

        seen, waiting = set(), {"/", "/compare?base=before&candidate=after", "/production?period=7d"}
        while waiting:
            address = waiting.pop()
            if (kind := re.sub(r"(?<=/runs/)\d[^/?]*|(?<=/trials/)[^?]*|=[^&]*", "", address)) not in seen:
                seen.add(kind)
                answer = server.get(address)
                assert answer.status_code == 200, address
                waiting |= {each for each in links_of(answer) if "lang=" not in each}
        pages = {kind.partition("?")[0] for kind in seen}
        assert {"/compare/traces", "/review", "/runs//calibration", "/runs//trials/", "/runs/live/review"} <= pages
