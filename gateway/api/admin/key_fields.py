"""Reads the body of a request that makes, changes or rotates a key. It is checked as the config would be."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import msgspec
from pydantic import PlainValidator, TypeAdapter, ValidationError

from gateway.api.body import MAX_SMALL_BODY
from gateway.auth.stored_keys import StoredKey
from gateway.config.gateway import GatewayConfig
from gateway.config.keys import GrantsConfig
from gateway.config.model import Model, doc
from gateway.config.problem import choices, explain
from gateway.config.values import Duration, Text, matching
from gateway.core.errors import ApiError
from gateway.core.messages import Json

_LATEST = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
_NAME_RULE = "up to 64 ASCII letters, digits and _ - . @ +, and not start with a sign"  # so none can pass for another
_duration = TypeAdapter(Duration).validate_python

_M = TypeVar("_M", bound=Model)


def _expiry(value: object) -> float:
    at = value if isinstance(value, int | float) and not isinstance(value, bool) else None
    now = time.time()
    if isinstance(value, str):
        with suppress(ValueError):
            at = now + _duration(value)
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if at is None or at > _LATEST:
        raise ValueError("must be a duration (30d), a time (2027-06-30T12:00:00Z), Unix seconds or null")
    if at <= now:
        raise ValueError("is in the past")
    return at


class _KeyFields(GrantsConfig):
    name: Annotated[str, matching(r"[A-Za-z0-9_][A-Za-z0-9_.@+-]{0,63}", _NAME_RULE)] = doc(..., "The key's name.")
    team: Text | None = None
    expires: Annotated[float, PlainValidator(_expiry)] | None = None


class Rotation(Model):
    overlap: Duration = 0


def read_fields(model: type[_M], body: Json) -> _M:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise _invalid(".".join(map(str, first["loc"])), explain(first, model)) from None


def patched(key: StoredKey, patch: Json, config: GatewayConfig) -> StoredKey:
    """The key with the request's fields merged in. To make a new key, pass one with an empty name."""
    try:
        fields = _merge(key.fields | ({"name": key.name} if key.name else {}), patch)
        checked = read_fields(_KeyFields, dict.fromkeys(patch) | fields)  # an unknown field is refused even if null
    except RecursionError:
        raise ApiError(400, "The body is nested too deeply.") from None
    if key.name not in ("", checked.name):
        raise _invalid("name", "cannot be changed")
    if checked.team is not None and checked.team not in config.teams:
        raise _invalid("team", f"names no team in the config. {choices(checked.team, config.teams)}")
    # Flags and the team are stored as they were understood, so that "false" is not shown as text, which looks true.
    fields |= {name: value for name, value in checked if name in fields and isinstance(value, bool | str)}
    fields = {name: value for name, value in fields.items() if name not in ("name", "expires")}
    if len(msgspec.json.encode(fields)) > MAX_SMALL_BODY:  # every worker holds them
        raise ApiError(400, f"A key's fields may have {MAX_SMALL_BODY:,} bytes in all.")
    expires_at = checked.expires if "expires" in patch else key.expires_at
    return msgspec.structs.replace(key, name=checked.name, fields=fields, expires_at=expires_at)


def _merge(target: object, patch: Json) -> Json:
    """JSON Merge Patch (RFC 7396), so that setting one limit does not lift the others."""
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value) if isinstance(value, dict) else value
    return merged


def _invalid(field: str, cause: str) -> ApiError:
    return ApiError(400, f"'{field}': {cause.rstrip('.')}.", param=field)
