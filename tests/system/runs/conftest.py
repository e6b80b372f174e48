import pytest

from tests.system.runs.bench import Bench


@pytest.fixture
def bench(farm):
    return Bench(farm)
