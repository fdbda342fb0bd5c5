"""Parses a Redis URL into a link, with its login and TLS settings."""

import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Connection, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from gateway.store.redis_links import Address, ClusterLink, Link, Options, SentinelLink, ServerLink

SENTINEL_TIMEOUT = 0.25  # leaves time to ask the next one

_SENTINEL_OPTIONS = {"sentinel_username", "sentinel_password"}
_TLS_OPTIONS = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"}
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and for an IP address


def link_to(url: str) -> Link:
    """The link for a URL. Raises ValueError, which never quotes the URL, since that may hold a password."""
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    query = dict(parse_qsl(parts.query))
    known = (_TLS_OPTIONS if scheme == "rediss" else set()) | (_SENTINEL_OPTIONS if topology == "sentinel" else set())
    if query.keys() - known:
        raise ValueError(f"a {parts.scheme}:// URL takes only these options: {', '.join(sorted(known)) or 'none'}")
    hosts = parts.netloc.rpartition("@")[2].split(",")
    addresses = [_address(host, 26379 if topology == "sentinel" else 6379) for host in hosts]
    path = [unquote(part) for part in parts.path.split("/") if part]
    common: Options = {"protocol": 2, "driver_info": None, "retry": Retry(NoBackoff(), 0)}
    names = [host for host, _ in addresses]
    common["connection_class"] = _tls_connection_class(query, names) if scheme == "rediss" else Connection
    options = common | {
        "username": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "") or None,
        "socket_timeout": None,  # TickTimeout bounds both
        "socket_connect_timeout": None,
    }
    if topology == "cluster":
        if _database(path):
            raise ValueError("Redis Cluster has only database 0")
        return ClusterLink(addresses, options)
    if topology == "sentinel":
        if not path:
            raise ValueError(f"the master's name is missing, as in {parts.scheme}://host:26379/mymaster")
        login = {name.removeprefix("sentinel_"): query.get(name) for name in _SENTINEL_OPTIONS}
        short_timeouts = {"socket_timeout": SENTINEL_TIMEOUT, "socket_connect_timeout": SENTINEL_TIMEOUT}
        return SentinelLink(addresses, path[0], options | {"db": _database(path[1:])}, common | login | short_timeouts)
    if len(addresses) > 1:
        raise ValueError(f"several hosts need {scheme}+sentinel:// or {scheme}+cluster://")
    return ServerLink(addresses[0], options | {"db": _database(path)})


def _address(text: str, default_port: int) -> Address:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname:
            return parts.hostname, parts.port or default_port
    raise ValueError("each host must be NAME or NAME:PORT, and any of / ? # in a password must be percent-encoded")


def _database(path: list[str]) -> int:
    number = "/".join(path) or "0"
    if not number.isdecimal():
        raise ValueError("the database must be a number")
    return int(number)


def _tls_connection_class(query: dict[str, str], url_hosts: list[str]) -> type[SSLConnection]:
    """A TLS connection class that suits Cluster and Sentinel, which name servers by IP, as few certificates do."""
    settings: Options = {name: value for name, value in query.items() if name in _TLS_OPTIONS}
    check_hostname = settings.get("ssl_check_hostname", "true").lower()
    if check_hostname not in ("true", "false"):
        raise ValueError("ssl_check_hostname must be true or false")
    settings["ssl_check_hostname"] = check_hostname == "true"
    accepted: dict[str, str] = {}  # by host, the name that its certificate last matched

    class TlsConnection(SSLConnection):
        """Accepts a certificate for the server's own address, or for one of the hosts in the URL."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options, **settings)

        async def _connect(self) -> None:
            names = list(dict.fromkeys([accepted.get(self.host, self.host), self.host, *url_hosts]))
            for name in names:
                self._expected_name = name
                try:
                    await super()._connect()  # type: ignore[no-untyped-call]
                except ssl.SSLCertVerificationError as error:
                    if error.verify_code not in _NAME_MISMATCHES or name == names[-1]:
                        raise
                else:
                    accepted[self.host] = name
                    return

        def _connection_arguments(self) -> Options:
            return {**super()._connection_arguments(), "server_hostname": self._expected_name}

    return TlsConnection
