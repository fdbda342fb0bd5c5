from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import settings

from tests.harness.backend import Backend
from tests.harness.model import Model

pytest_plugins = ["tests.harness.gateway", "tests.harness.redis"]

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


@pytest.fixture
def background():
    """`background(function, ...)` calls it in a thread, and gives its future."""
    threads = ThreadPoolExecutor(32)
    yield threads.submit
    threads.shutdown(wait=False)
