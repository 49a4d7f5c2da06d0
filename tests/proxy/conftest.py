import shutil
from pathlib import Path

import pytest

from tests.proxy.scripts import planned
from tests.support.model_server import ModelServer


@pytest.fixture
def model(project):
    """A provider that follows the plan in the user's message, and the agents that call it."""
    with ModelServer(planned, strict=True) as server:
        shutil.copy(Path(__file__).with_name("clerks.py"), project.folder)
        project.write("origin.txt", server.origin)
        project.write("ran.txt", "")
        yield server
