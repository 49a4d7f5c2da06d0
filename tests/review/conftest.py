import pytest

from tests.support.internals import Store


@pytest.fixture
def store(project):
    with Store(project.store) as opened:
        yield opened
