"""A config with one upstream, and a meter under it."""

from gateway.auth.keys import Keys
from gateway.auth.principal import Principal
from gateway.config.gateway import GatewayConfig
from gateway.limits import Limits


def config(upstream=(), **fields):
    return GatewayConfig.model_validate(
        {"upstreams": {"up": {"base_url": "http://127.0.0.1", **dict(upstream)}}} | fields
    )


def meter_of(settings, store, announce=None):
    return Limits(settings, store, announce).meter(Principal(Keys(settings).by_name["local"]))
