from tests.viewer.conftest import browser, program, server  # noqa: F401
