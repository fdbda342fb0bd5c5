"""A test that takes `ask` runs for each client API and each upstream API, plain and streamed."""

import secrets
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.adapters.matrix import PNG, TOOLS, upstream
from tests.harness.apis import MODELS, AnthropicModel, ResponsesModel
from tests.harness.backend import Backend
from tests.harness.callers import CALLERS
from tests.harness.gateway import InThread, service, write_config


@pytest.fixture(scope="session")
def scripted():
    """For tests that want only the models' wording, and send them nothing."""
    with closing(ResponsesModel()) as responses, closing(AnthropicModel()) as anthropic:
        yield {"responses": responses, "anthropic": anthropic}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One API, and for each kind of upstream a model and its gateway."""
    with ExitStack() as stack:
        api = stack.enter_context(closing(Backend()))
        api.on("GET /orders/A", {"eta": "Monday"})
        api.on("GET /orders/B", {"eta": "Friday"})
        api.on("GET /orders/C", web.json_response({"message": "No such order"}, status=404))
        api.on("GET /label", web.Response(body=PNG, content_type="image/png"))
        api.on("POST /refunds", {"refunded": True})
        models, gateways = {name: stack.enter_context(closing(kind())) for name, kind in MODELS.items()}, {}
        for name, model in models.items():
            config = {"upstreams": {"up": upstream(model)}, "relay": "never", "store": "sqlite:///state.db"}
            config["loop"] = {"max_rounds": 4}
            gateways[name] = InThread(write_config(tmp_path_factory.mktemp(name), config, [service(api, TOOLS)]))
            stack.callback(gateways[name].stop)
        yield SimpleNamespace(api=api, models=models, gateways=gateways)


@pytest.fixture
def api(shared):
    shared.api.seen.clear()
    return shared.api


@pytest.fixture(params=MODELS)
def model(request, shared):
    scripted = shared.models[request.param]
    scripted.seen.clear()
    scripted.script("Hello.")
    yield scripted
    refusals, scripted.refusals = scripted.refusals, []
    assert refusals == []


@pytest.fixture(params=CALLERS, ids="from {}".format)
def caller(request):
    return CALLERS[request.param]


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def ask(shared, model, caller, stream):
    return caller(shared.gateways[model.api], stream)


@pytest.fixture
def start(serve, model, api, caller, stream):
    """As `ask`, with a gateway of its own."""

    def started(**config):
        config = {"upstreams": {"up": upstream(model)}, "relay": "never", **config}
        return caller(serve(service(api, TOOLS), **config), stream)

    return started


@pytest.fixture
def user():
    """Tests share a gateway, but must not share its memory."""
    return secrets.token_hex(4)
