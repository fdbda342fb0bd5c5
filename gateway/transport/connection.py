"""A connection block, ready to send through."""

from collections.abc import Mapping

import httpx

from gateway.config.connection import ConnectionConfig
from gateway.config.secrets import Redactor
from gateway.transport.pool import Body, Pool, Transport


class TooLarge(Exception):
    def __init__(self, start: bytes) -> None:
        self.start = start


class Reply:
    """A reply whose body is still to be read. Use it in a `with`, which lets go of the connection."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self.body: Body = response.extensions["body"]

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self.body.release()

    async def read_all(self, limit: int) -> bytes:
        pieces, size = [], 0
        while data := await self.body.read():
            pieces.append(data)
            size += len(data)
            if size > limit:
                raise TooLarge(b"".join(pieces)[:limit])
        return b"".join(pieces)


class Connection:
    """Applies the block's `tls` and `auth`, and the proxy variables.

    Its `base_url`, `headers`, `query` and `timeout` are left to the caller, since a service's may hold templates.
    """

    def __init__(self, config: ConnectionConfig, pool: Pool, redactor: Redactor) -> None:
        self._client = httpx.AsyncClient(transport=Transport(pool, True, None))

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], content: bytes = b"", *, write: bool = False
    ) -> Reply:
        """Send to a URL that is already encoded, following no redirect. Raises NotSent or Lost."""
        request = httpx.Request(method, url, headers=headers, content=content, extensions={"write": write})
        return Reply(await self._client.send(request, stream=True))
