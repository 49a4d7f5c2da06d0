import gc
import os

import pytest

from tests.support.databases import mariadb, mariadb_url, postgres, postgres_url  # noqa: F401
from tests.support.project import Project

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", DO_NOT_TRACK="1")
os.environ["ROADTEST_WORKERS"] = "1"  # each takes half a second to start; see `two_workers`
os.environ.pop("ROADTEST_STORE", None)
os.environ.pop("ROADTEST_LANG", None)
gc.set_threshold(20_000)  # the frameworks that tests import make every collection slow

LONGEST_FILES = [
    "docs/test_pages.py",
    "runner/test_supervision.py",
    "proxy/test_replay.py",
    "worlds/test_sql.py",
    "runner/test_stopping.py",
    "frameworks/test_approvals.py",
    "runner/test_scaling.py",
    "frameworks/test_existing_apps.py",
    "viewer/",
    "proxy/",
    "remote_agents/",
    "runner/",
    "evidence/",
    "golden/",
    "worlds/",
    "probes/",
]


def pytest_collection_modifyitems(items):
    """Starts the longest files first, so that parallel processes finish together."""

    def rank(item):
        ranks = (n for n, prefix in enumerate(LONGEST_FILES) if item.nodeid.startswith(f"tests/{prefix}"))
        return next(ranks, len(LONGEST_FILES))

    items.sort(key=rank)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def two_workers(monkeypatch):
    """Spreads the trials of the test's runs over two worker processes."""
    monkeypatch.setenv("ROADTEST_WORKERS", "2")
