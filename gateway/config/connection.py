"""The connection block that upstreams, services and MCP servers share, and what an upstream adds to it."""

import ssl
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from gateway.config.model import Model, doc
from gateway.config.values import BaseUrl, FilePath, Headers, Secret, Text, Timeout, Url, matching

_ApiKey = Annotated[Text, matching(r"[ -~]*", "printable ASCII; look for curly quotes and invisible characters")]


class TlsConfig(Model):
    ca: FilePath | None = doc(None, "PEM file of the authorities to trust, in place of the system's.")
    cert: FilePath | None = doc(None, "PEM file of the client certificate, for mutual TLS.")
    key: FilePath | None = doc(None, "PEM file of its private key, unencrypted, if that is not in `cert`.")

    @model_validator(mode="after")
    def _key_has_cert(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("key needs cert beside it")
        return self

    def apply(self, context: ssl.SSLContext) -> None:
        """Raises OSError."""
        if self.ca:
            context.load_verify_locations(self.ca)
        if self.cert:
            context.load_cert_chain(self.cert, self.key, password="")  # with none, OpenSSL would ask the terminal


class OAuth2Config(Model):
    token_url: Url = doc(..., "The token endpoint.")
    client_id: Text = doc(..., "The client's id.")
    client_secret: Secret = doc(..., "The client's secret.")
    scope: Text | None = doc(None, "The scopes to ask for, with spaces between them.")
    params: dict[str, Text] = doc({}, "More fields for the token request, such as `audience` or `resource`.")


class TokenExchangeConfig(OAuth2Config):
    audience: Text | None = doc(None, "The API for which the token is wanted.")
    grant: Literal["token_exchange", "on_behalf_of"] = doc("token_exchange", "RFC 8693, or Microsoft Entra's form.")

    @model_validator(mode="after")
    def _fits_grant(self) -> Self:
        if self.grant == "on_behalf_of" and (self.audience or not self.scope):
            raise ValueError(
                "on_behalf_of names the API in scope, such as api://orders/.default, and takes no audience"
            )
        return self


def _pair(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be [user, password]")
    if isinstance(value[0], str) and ":" in value[0]:
        raise ValueError("the user must not hold a colon")
    return value


class AuthConfig(Model):
    basic: Annotated[tuple[Text, Text], BeforeValidator(_pair)] | None = doc(None, "`[user, password]`.")
    oauth2: OAuth2Config | None = doc(None, "OAuth2 client credentials.")
    token_exchange: TokenExchangeConfig | None = doc(None, "On a service: trades the user's token for the API's.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.basic, self.oauth2, self.token_exchange)) != 1:
            raise ValueError("must have one of basic, oauth2 and token_exchange")
        return self


class ConnectionConfig(Model):
    base_url: BaseUrl = doc("", "The address that paths are added to. Required, except for an MCP server.")
    headers: Headers = doc({}, "Headers for every request.")
    query: dict[str, Any] = doc({}, "Query parameters for every request.")
    timeout: Timeout = doc("30s", "How long a call may take.")
    tls: TlsConfig | None = doc(None, "A private authority, or a client certificate.")
    auth: AuthConfig | None = doc(None, "Sets the `Authorization` header.")


class UpstreamConfig(ConnectionConfig):
    api_key: _ApiKey | None = doc(None, "Sent in the header that the provider expects.")
    api: Literal["chat", "responses", "anthropic"] | None = doc(
        None, "The only API to use. Default: the profile's, or `responses` where a model demands it."
    )
    profile: Text | None = doc(None, "The provider whose habits to allow for. Default: chosen from `base_url`.")
    timeout: Timeout = doc(
        "5m", "The longest silence before or within a reply. If unset, an answer that is not streamed gets 570s."
    )
