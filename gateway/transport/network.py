"""What the environment says about proxies and certificate authorities."""

import ipaddress
import os
import ssl
from contextlib import suppress
from functools import cached_property
from urllib import request

import certifi
import yarl

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def trusting_the_system() -> ssl.SSLContext:
    """Raises OSError."""
    bundle = next((os.environ[name] for name in _BUNDLES if os.environ.get(name)), None)
    folder = os.environ.get("SSL_CERT_DIR") or None
    context = ssl.create_default_context(cafile=bundle, capath=folder)
    if not bundle and not folder:
        context.load_verify_locations(certifi.where())  # some builds of Python find no authorities of their own
    return context


class Network:
    def __init__(self) -> None:
        self._proxies = request.getproxies_environment()

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return trusting_the_system()

    def proxy_for(self, url: yarl.URL) -> yarl.URL | None:
        """Raises ValueError."""
        address = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not address or self._is_direct(url.host or "", url.port):
            return None
        proxy = yarl.URL(address if "://" in address else f"http://{address}")
        if proxy.scheme not in ("http", "https"):
            raise ValueError(f"the proxy variables name a {proxy.scheme} proxy; only http and https ones work")
        return proxy

    def _is_direct(self, host: str, port: int | None) -> bool:
        """Loopback always is: through a proxy it would be another machine's."""
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            if address.is_loopback or any(address in network for network in self._direct_networks):
                return True
        return host == "localhost" or request.proxy_bypass_environment(f"{host}:{port}", self._proxies)  # type: ignore[attr-defined]

    @cached_property
    def _direct_networks(self) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
        networks = []
        for entry in self._proxies.get("no", "").split(","):
            with suppress(ValueError):
                networks.append(ipaddress.ip_network(entry.strip(), strict=False))
        return networks
