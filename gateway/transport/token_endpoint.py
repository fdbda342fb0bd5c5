"""Asks an OAuth2 token endpoint for a token, under any grant."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import quote_plus, urlencode

import httpx
import msgspec

from gateway.config.secrets import Redactor
from gateway.core.reading import BAD_JSON
from gateway.transport.pool import NotSent

# Headers and a form for the token endpoint, to its status and body. Raises httpx.TransportError.
Post = Callable[[dict[str, str], bytes], Awaitable[tuple[int, bytes]]]

TIMEOUT = 10


class Issued(msgspec.Struct):
    access_token: str = ""
    id_token: str | None = None
    token_type: str | None = None
    expires_in: float | None = None
    error: object = None
    error_description: object = None  # the only cause given, where RFC 8693 calls every fault `invalid_request`


def basic(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class TokenEndpoint:
    def __init__(self, post: Post, client_id: str, client_secret: str, *, secret_in_form: bool = False) -> None:
        self._post = post
        self._client_id = client_id
        self._client_secret = client_secret
        self._secret_in_form = secret_in_form

    async def request(self, form: Mapping[str, str], secret: str = "") -> Issued:
        """Raises NotSent with the cause. `secret` is a part of the form that the cause must not repeat."""
        in_form = self._secret_in_form
        try:
            async with asyncio.timeout(TIMEOUT):
                status, issued = await self._send(form, in_form)
                # The standard allows two ways to send the client's secret, and some servers know only one.
                if status in (400, 401) and issued.error != "invalid_grant":
                    other_status, other = await self._send(form, not in_form)
                    if other_status == 200:
                        self._secret_in_form = not in_form
                    if other_status == 200 or issued.error == "invalid_client":
                        status, issued = other_status, other
        except TimeoutError:
            raise NotSent("the token endpoint timed out") from None
        except httpx.TransportError as error:
            raise NotSent(str(error)) from None
        if status != 200 or not issued.access_token or not issued.access_token.isprintable():
            redact = Redactor([self._client_secret, secret])
            said = ": ".join(part for part in (issued.error, issued.error_description) if isinstance(part, str))
            cause = redact(said)[:200] or "with no access_token"
            raise NotSent(f"the token endpoint answered {status} {cause}")
        if issued.token_type == "N_A":  # RFC 8693's word for a token that is no access token
            raise NotSent("the token endpoint issued something other than an access token")
        return issued

    async def _send(self, form: Mapping[str, str], secret_in_form: bool) -> tuple[int, Issued]:
        headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
        if secret_in_form:
            form = {**form, "client_id": self._client_id, "client_secret": self._client_secret}
        else:
            headers["authorization"] = f"Basic {basic(quote_plus(self._client_id), quote_plus(self._client_secret))}"
        status, body = await self._post(headers, urlencode(form).encode())
        try:
            return status, msgspec.json.decode(body, type=Issued, strict=False)
        except BAD_JSON:
            return status, Issued()
