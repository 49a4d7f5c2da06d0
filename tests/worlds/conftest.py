import tempfile
from contextlib import ExitStack, closing

import pytest

from tests.support.internals import load_suite
from tests.worlds.scenes import job


@pytest.fixture(autouse=True)
def temp(tmp_path_factory, monkeypatch):
    """A temporary folder of this test's own, in which leftovers can be seen."""
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def load(project):
    """Writes a suite and loads it in this process."""
    with ExitStack() as stages:

        def loaded(*tasks, **fields):
            project.suite(list(tasks) or [job()], **fields)
            suite = load_suite(project.folder)
            stages.enter_context(closing(suite.world))
            return suite

        yield loaded
