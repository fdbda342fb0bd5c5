from contextlib import closing

import pytest

from tests.harness.apis import MODELS
from tests.responses.background import set_lease


@pytest.fixture
def long_lease(monkeypatch):
    set_lease(monkeypatch, 600)


@pytest.fixture
def upstream():
    """The model's API. A test that is parametrized by this name overrides it."""
    return "chat"


@pytest.fixture
def model(upstream):
    with closing(MODELS[upstream]()) as scripted:
        yield scripted
    assert scripted.refusals == []


@pytest.fixture
def start(serve, model):
    def start(*services, **config):
        return serve(*services, upstreams=model.upstreams, **config)

    return start
