"""The models of gateway.yaml."""

from pathlib import Path
from typing import Literal

from gateway.config.connection import ConnectionConfig, Model
from gateway.config.values import Duration, Rates, Size, Texts

Relay = Literal["auto", "always", "never"]


class UpstreamConfig(ConnectionConfig):
    api_key: str | None = None
    api: Literal["chat", "responses", "anthropic"] | None = None  # None: the profile's
    profile: str | None = None  # None: chosen from the URL
    timeout: Duration = 300  # for the reply to start, and for each silence after that


class Price(Model):
    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None


class StoreConfig(Model):
    url: str = ""
    prefix: str = "toolway"
    on_error: Literal["deny", "allow"] = "deny"


class LoopConfig(Model):
    max_rounds: int = 8
    max_calls: int = 32
    max_parallel: int = 5
    max_tools: int = 40  # past this many, the best matches and a search tool are offered
    timeout: Duration = 600


class LimitsConfig(Model):
    requests: Rates = ()
    tokens: Rates = ()
    cost: Rates = ()
    tool_calls: Rates = ()
    concurrent: int | None = None


class TeamConfig(Model):
    tools: Texts | None = None
    models: Texts | None = None
    attributes: dict[str, str | int | float | bool] = {}
    limits: LimitsConfig = LimitsConfig()


class KeyConfig(TeamConfig):
    secret: Texts = []
    sha256: Texts = []
    team: str | None = None
    admin: bool = False
    user_limits: LimitsConfig = LimitsConfig()
    loop: LoopConfig | None = None  # the fields that it sets replace the gateway's
    relay: Relay | None = None
    offer: Literal["always", "on_request"] = "always"
    show_results: bool = False


class WebhookConfig(Model):
    url: str
    secret: str


class ApprovalsConfig(Model):
    timeout: Duration = 300
    webhook: WebhookConfig | None = None


class MemoryConfig(Model):
    ttl: Duration = 3600


class GatewayConfig(Model):
    upstreams: dict[str, UpstreamConfig]
    models: dict[str, Texts] = {}
    prices: dict[str, Price] = {}
    tools: list[Path] = []
    store: StoreConfig | None = None
    loop: LoopConfig = LoopConfig()
    relay: Relay = "auto"
    limits: LimitsConfig = LimitsConfig()
    teams: dict[str, TeamConfig] = {}
    keys: dict[str, KeyConfig] = {}
    approvals: ApprovalsConfig = ApprovalsConfig()
    memory: MemoryConfig = MemoryConfig()
    max_body: Size = 32 << 20
    max_runs: int = 10_000  # open at once in one worker
    shutdown_timeout: Duration = 25
    record_content: bool = False  # whether the log and the console hold prompts, arguments and results
