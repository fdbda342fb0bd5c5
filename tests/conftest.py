from contextlib import closing

import pytest
from hypothesis import settings

from tests.harness.backend import Backend
from tests.harness.model import Model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def api():
    with closing(Backend()) as backend:
        yield backend


@pytest.fixture
def model():
    with closing(Model()) as scripted:
        yield scripted
