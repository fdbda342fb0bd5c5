import os
import ssl
from contextlib import ExitStack, closing

import pytest
import trustme

from gateway.config.connection import ConnectionConfig
from gateway.config.secrets import Redactor
from gateway.transport.connection import Connection
from gateway.transport.pool import Pool
from tests.harness.backend import Backend


class Client(Connection):
    async def get(self, url, method="GET", headers=None, content=b"", **options):
        with await self.send(method, url, headers or {}, content, **options) as reply:
            return reply.status, await reply.read_all(1 << 20)


@pytest.fixture
def redactor():
    return Redactor()


@pytest.fixture
async def connect(redactor, monkeypatch):
    """`connect(**connection_block)`, in an environment that names no proxy and no authority."""
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    pool = Pool()
    yield lambda **block: Client(ConnectionConfig.model_validate(block), pool, redactor)
    await pool.close()


class Authority:
    def __init__(self, folder, stack):
        self._ca, self._folder, self._stack = trustme.CA(), folder, stack
        self.file = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def server(self, name="127.0.0.1", mutual=False):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(name).configure_cert(context)
        if mutual:
            self._ca.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        backend = self._stack.enter_context(closing(Backend(tls=context)))
        backend.on("*", "private")
        return backend

    def client(self):
        issued, cert, key = self._ca.issue_cert("gateway"), self._folder / "cert.pem", self._folder / "key.pem"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return {"cert": cert, "key": key}


@pytest.fixture
def authority(tmp_path):
    with ExitStack() as stack:
        yield Authority(tmp_path, stack)
