import shutil
from pathlib import Path

import pytest

from tests.support.internals import write_suite


@pytest.fixture
def demo(tmp_path):
    write_suite("demo", tmp_path / "demo")
    return tmp_path / "demo"


@pytest.fixture
def project(project):
    """With the faulty tools and agents beside the bank."""
    for name in ("faulty.py", "tellers.py", "till_server.py"):
        shutil.copy(Path(__file__).with_name(name), project.folder)
    return project
