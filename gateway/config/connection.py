"""The connection block that upstreams, services and MCP servers share."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from gateway.config.values import Duration


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TlsConfig(Model):
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


class OAuth2Config(Model):
    token_url: str
    client_id: str
    client_secret: str
    scope: str | None = None


class AuthConfig(Model):
    basic: tuple[str, str] | None = None
    oauth2: OAuth2Config | None = None


class ConnectionConfig(Model):
    base_url: str = ""
    headers: dict[str, str] = {}
    query: dict[str, Any] = {}
    timeout: Duration = 30
    tls: TlsConfig | None = None
    auth: AuthConfig | None = None
