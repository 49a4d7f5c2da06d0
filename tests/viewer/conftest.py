import pytest
from playwright.sync_api import sync_playwright

from tests.report.conftest import program  # noqa: F401
from tests.support.server import serving


@pytest.fixture
def server(project):
    with serving(project) as client:
        client.follow_redirects = True
        yield client


@pytest.fixture(scope="module")
def browser(program):  # noqa: F811
    path = program("chromium", "chromium-browser", "google-chrome")
    options = ["--host-resolver-rules=MAP other.test 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=options)


@pytest.fixture
def page(browser, server):
    """Afterwards checks that it loaded nothing from elsewhere and broke none of its own policy."""
    page, noise = browser.new_page(base_url=server.url, viewport={"width": 1280, "height": 720}), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda request: request.url.startswith(f"{server.url}/") or noise.append(request.url))
    yield page
    page.close()
    assert noise == []
