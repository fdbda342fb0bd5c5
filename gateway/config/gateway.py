"""The models of gateway.yaml."""

import base64
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from gateway.config.connection import ConnectionConfig
from gateway.config.files import absolute
from gateway.config.model import Model, doc
from gateway.config.values import (
    Amount,
    Count,
    Duration,
    FilePath,
    HeaderValue,
    Name,
    OneOrMore,
    Rates,
    Scalar,
    Secret,
    Size,
    Text,
    Texts,
    Timeout,
    Url,
    WholeRates,
    matching,
    written_as,
)

Relay = Literal["auto", "always", "never"]

_SQLITE = "sqlite:///"
_KeySecret = Annotated[Secret, matching(r"[!-~]([ -~]*[!-~])?", "printable ASCII, as clients send it in a header")]
_Sha256 = Annotated[Text, matching(r"[0-9a-fA-F]{64}", "64 hex digits, as `toolway keygen` prints them")]


class UpstreamConfig(ConnectionConfig):
    api_key: HeaderValue | None = doc(None, "Sent in the header that the provider expects.")
    api: Literal["chat", "responses", "anthropic"] | None = doc(None, "The API it speaks. Default: the profile's.")
    profile: Text | None = doc(None, "The provider whose habits to allow for. Default: chosen from `base_url`.")
    timeout: Timeout = doc("5m", "How long to wait for a reply to start, and through each silence after that.")


class Price(Model):
    input: Amount = doc(..., "For a million input tokens.")
    output: Amount = doc(..., "For a million output tokens.")
    cached_input: Amount | None = doc(None, "For a million tokens read from the provider's cache. Default: `input`.")
    cache_write: Amount | None = doc(None, "For a million tokens written to that cache. Default: `input`.")


def _store_url(url: str, info: ValidationInfo) -> str:
    if url.startswith(_SQLITE) and url != _SQLITE:
        return f"{_SQLITE}{absolute(info.context or Path(), url.removeprefix(_SQLITE))}"
    if url and not url.partition("://")[0].startswith("redis"):
        raise ValueError("must be a redis://, rediss:// or sqlite:/// address, such as sqlite:///state.db")
    return url


class StoreConfig(Model):
    short_form = "url"

    url: Annotated[str, AfterValidator(_store_url)] = doc("", "A Redis address, or `sqlite:///FILE`.")
    prefix: Annotated[Text, matching(r"[\w.:-]+", "letters, digits and _ - . :")] = doc(
        "toolway", "Starts every key, so that gateways can share a store."
    )
    on_error: Literal["deny", "allow"] = doc("deny", "While the store is away, `allow` serves all but writes.")


class LoopConfig(Model):
    max_rounds: Count = doc(8, "Model calls in one request.")
    max_calls: Count = doc(32, "Tool calls in one request.")
    max_parallel: Count = doc(5, "Tool calls that one request runs at once.")
    max_tools: Count = doc(40, "Past this many tools, the best matches and a search tool are offered.")
    timeout: Timeout = doc("10m", "How long one request may take.")


def _countable(rates: Rates) -> Rates:
    if any(rate.amount > 4e6 for rate in rates):  # the store counts in billionths, which are exact only so far
        raise ValueError("must be at most 4M; give prices and cost limits in thousands of the currency")
    return rates


class LimitsConfig(Model):
    requests: WholeRates = doc((), "Client requests.")
    tokens: WholeRates = doc((), "Input and output tokens, over all rounds.")
    cost: Annotated[Rates, AfterValidator(_countable)] = doc((), "Spending, in the currency of `prices`.")
    tool_calls: WholeRates = doc((), "Calls that the gateway runs.")
    concurrent: Count | None = doc(None, "Requests open at once.")


class TeamConfig(Model):
    tools: Texts | None = doc(None, "Names or patterns of the tools granted. Default: none.")
    models: Texts | None = doc(None, "Names or patterns of the models granted. Default: all.")
    attributes: dict[str, Scalar] = doc({}, "Values that templates read as `{caller.attributes.NAME}`.")
    limits: LimitsConfig = doc(LimitsConfig(), "Limits. A team's are shared by its keys.")


class KeyConfig(TeamConfig):
    secret: Annotated[list[_KeySecret], OneOrMore, written_as("text", many=True)] = doc(
        [], "What the client sends as its API key. List two while you rotate."
    )
    sha256: Annotated[list[_Sha256], OneOrMore, written_as("text", many=True)] = doc(
        [], "The secret's hash, in place of the secret."
    )
    team: Text | None = doc(None, "The team whose tools, models and attributes it inherits.")
    admin: bool = doc(False, "May read metrics, the console and every key's usage.")
    user_limits: LimitsConfig = doc(LimitsConfig(), "Limits for each end user of this key.")
    loop: LoopConfig | None = doc(None, "Each field set here replaces the gateway's.")
    relay: Relay | None = doc(None, "Replaces the gateway's.")
    offer: Literal["always", "on_request"] = doc("always", "`on_request` offers only the tools that a request names.")
    show_results: bool = doc(False, "Adds each call's result to `server_tool_calls`.")


class WebhookConfig(Model):
    url: Url = doc(..., "Gets a POST for each call that is held.")
    secret: Secret = doc(..., "Signs it, as Standard Webhooks specifies: `whsec_` and the key in base64.")

    @property
    def signing_key(self) -> bytes:
        if self.secret.startswith("whsec_"):
            return base64.b64decode(self.secret.removeprefix("whsec_") + "==")
        return self.secret.encode()

    @model_validator(mode="after")
    def _has_a_key(self) -> "WebhookConfig":
        if not self.signing_key:
            raise ValueError("the secret has no base64 after whsec_")
        return self


class ApprovalsConfig(Model):
    timeout: Timeout = doc("5m", "With no decision by then, the call is denied.")
    webhook: WebhookConfig | None = doc(None, "Where to announce held calls.")


class MemoryConfig(Model):
    ttl: Duration = doc("1h", "How long tool results are kept for the next turn. `0s` turns that off.")


class GatewayConfig(Model):
    upstreams: dict[Name, UpstreamConfig] = doc(..., "The model providers, by name.")
    models: dict[str, Annotated[Texts, Field(min_length=1)]] = doc(
        {}, "A name or pattern, and its `upstream/model` targets in fallback order. Default: the first upstream."
    )
    prices: dict[str, Price] = doc({}, "By `upstream/model`.")
    tools: Annotated[list[FilePath], OneOrMore, written_as("path", many=True)] = doc(
        [], "Tool files, or folders whose `.yaml` and `.yml` files are read."
    )
    store: StoreConfig | None = doc(None, "Where state is kept. Default: a SQLite file in the user's state folder.")
    loop: LoopConfig = doc(LoopConfig(), "The bounds of one request.")
    relay: Relay = doc("auto", "Whether the gateway's calls are also streamed as `delta.tool_calls`.")
    limits: LimitsConfig = doc(LimitsConfig(), "Limits for the whole gateway.")
    teams: dict[Name, TeamConfig] = doc({}, "Groups of keys, by name.")
    keys: dict[Name, KeyConfig] = doc({}, "Clients' keys, by name. With none, only loopback is served.")
    approvals: ApprovalsConfig = doc(ApprovalsConfig(), "For tools that need approval.")
    memory: MemoryConfig = doc(MemoryConfig(), "What conversations remember.")
    max_body: Size = doc("32MB", "The largest request.")
    max_runs: Count = doc(10_000, "Requests open at once in one worker.")
    shutdown_timeout: Duration = doc("25s", "How long open requests get to finish when the gateway stops.")
    record_content: bool = doc(False, "Puts prompts, arguments and results in the log and the console.")
