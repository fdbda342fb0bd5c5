"""Which calls need approval, how long they wait, and where they are announced."""

import base64
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from gateway.config.model import Model, doc
from gateway.config.values import Duration, Secret, Texts, Timeout, Url, written_as

Deciders = Literal["caller"] | list[str]

_DETACHED_WAIT = 30


def _deciders(value: object) -> object:
    names = [value] if isinstance(value, str) else value
    if not names or not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("must be caller, or a list of the keys that may approve")
    return "caller" if names == ["caller"] else names


class ApprovalConfig(Model):
    short_form = "by"

    by: Annotated[Deciders, BeforeValidator(_deciders), written_as("text", many=True)] = doc(
        ..., "`caller`, or the keys and `group:NAME`s of which one must approve."
    )
    condition: str | None = Field(
        None, alias="if", description="JMESPath over `arguments` and `caller`. Only `false` lets a call pass unheld."
    )
    after: Annotated[Texts, Field(min_length=1)] | None = doc(
        None, "Holds a call once a result of one of these tools may be in the conversation. Names or patterns."
    )
    timeout: Timeout | None = doc(None, "Replaces `approvals.timeout`.")
    wait: Duration | None = doc(
        None, "How long the run waits. Default: all of `timeout`, or 30s if this one's is over `loop.timeout`."
    )

    def wait_for(self, timeout: float, loop_timeout: float) -> float:
        """The seconds for which a run waits. The approval is detached if that is less than `timeout`."""
        if self.wait is not None:
            return self.wait
        return _DETACHED_WAIT if self.timeout and self.timeout > loop_timeout else timeout


class WebhookConfig(Model):
    url: Url = doc(..., "Gets a POST for each event.")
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
    console_url: Url | None = doc(
        None, "The console's address as approvers reach it. Each webhook event then has a `link` to the call's card."
    )
