"""TLS to one Redis, to Cluster and to Sentinel."""

from asyncio import gather

import pytest
import trustme

from gateway.store.base import NotApplied
from tests.harness.gateway import free_port
from tests.harness.redis import cluster_settings, form_cluster


class Certificates:
    """A server's certificate names only `localhost`, while Cluster and Sentinel give 127.0.0.1."""

    def __init__(self, folder):
        self._authority, self._folder = trustme.CA(), folder
        self._authority.cert_pem.write_to_path(folder / "ca.pem")
        self.query = f"?ssl_ca_certs={folder / 'ca.pem'}"

    def settings(self, port, name="localhost"):
        self._authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(
            pem := self._folder / f"{port}.pem"
        )
        files = [f"tls-cert-file {pem}", f"tls-key-file {pem}", f"tls-ca-cert-file {self._folder / 'ca.pem'}"]
        return [f"tls-port {port}", *files, "tls-auth-clients no", "tls-replication yes", "tls-cluster yes"]


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


async def test_tls_to_one_redis_is_verified(connect, start_redis, certificates, caplog):
    start_redis(*certificates.settings(port := free_port()), aof=True)
    trusting = connect(f"rediss://localhost:{port}{certificates.query}")
    await trusting.check()
    assert await trusting.put("k", b"v", 60)
    assert ["Set appendfsync" in message for message in caplog.messages] == [True]
    with pytest.raises(NotApplied, match="certificate verify failed"):
        await connect(f"rediss://localhost:{port}").get("k")
    with pytest.raises(NotApplied, match="mismatch"):
        await connect(f"rediss://127.0.0.1:{port}{certificates.query}").get("k")


async def test_tls_to_cluster_is_verified_by_the_name_in_the_url(connect, start_redis, certificates):
    ports = [free_port(), free_port()]
    form_cluster([start_redis(*cluster_settings(), *certificates.settings(port)) for port in ports])
    store = connect(f"rediss+cluster://localhost:{ports[0]}{certificates.query}")
    assert all(await gather(*(store.put(str(n), b"v", 60) for n in range(8))))
    with pytest.raises(NotApplied, match="certificate verify failed"):
        await connect(f"rediss+cluster://localhost:{ports[0]}").get("k")


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "other.test"])
async def test_tls_to_sentinels_master_is_verified(connect, start_redis, certificates, name):
    master, sentinel = free_port(), free_port()
    start_redis(*certificates.settings(master, name))
    start_redis(*certificates.settings(sentinel), f"sentinel monitor main 127.0.0.1 {master} 1", sentinel=True)
    url = f"rediss+sentinel://localhost:{sentinel}/main{certificates.query}"
    if name == "other.test":
        with pytest.raises(NotApplied, match="mismatch"):
            await connect(url).get("k")
        url += "&ssl_check_hostname=false"
    assert await connect(url).put("k", b"v", 60)
