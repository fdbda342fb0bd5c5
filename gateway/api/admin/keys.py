"""Lists, makes, changes, rotates and revokes keys."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from msgspec.structs import replace
from pydantic import BaseModel

from gateway.api.access import CurrentGateway, CurrentKey, CurrentPrincipal
from gateway.api.admin.key_fields import Rotation, patched, read_fields
from gateway.api.admin.key_views import configured_view, stored_view
from gateway.api.body import read_small_json
from gateway.api.gateway import Gateway
from gateway.api.json_response import json_response
from gateway.audit.entries import KeyEntry, new_id
from gateway.audit.trail import log_entry
from gateway.auth.key import LOCAL_KEY, Key
from gateway.auth.keys import hash_secret
from gateway.auth.principal import Principal
from gateway.auth.stored_keys import SECRET_PREFIX, StoredKey
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.store.base import NotApplied, StoreError

_MAX_SECRETS = 5  # earlier secrets of one key that still work, during their overlaps


def _require_manager(key: Key) -> None:
    if not key.config.manage_keys:
        message = "This needs a key or team with `manage_keys: true`, of which the first is set in the config."
        raise ApiError(403, message, code="manage_keys_required")


async def _authorize(request: Request, key: CurrentKey) -> None:
    if not (key.config.admin and request.method == "GET"):
        _require_manager(key)


async def _body(request: Request) -> Json:
    body: Json = await read_small_json(request, Json)
    return body


Body = Annotated[Json, Depends(_body)]
router = APIRouter(dependencies=[Depends(_authorize)])


class _Parameters(BaseModel, extra="forbid"):
    status: Literal["active", "expired", "suspended", "revoked", "all"] | None = None


@router.get("/keys")
async def list_keys(gateway: CurrentGateway, asked: Annotated[_Parameters, Query()]) -> Response:
    await gateway.stored_keys.refresh()
    used, config = await gateway.stored_keys.last_use.read(), gateway.snapshot.settings.config
    views = [configured_view(name, key, config) for name, key in config.keys.items()]
    views += [stored_view(key, config, used) for key in gateway.stored_keys.by_name.values()]
    wanted = [asked.status] if asked.status else ["active", "expired", "suspended"]
    views = [view for view in views if asked.status == "all" or view["status"] in wanted]
    return json_response({"object": "list", "data": views})


@router.get("/keys/{name}")
async def show_key(name: str, gateway: CurrentGateway) -> Response:
    config = gateway.snapshot.settings.config
    if configured := config.keys.get(name):
        return json_response(configured_view(name, configured, config))
    await gateway.stored_keys.refresh()
    return await _shown(gateway, _stored(gateway, name))


@router.post("/keys")
async def create_key(gateway: CurrentGateway, manager: CurrentPrincipal, body: Body) -> Response:
    reserved, (secret, hashes) = await gateway.stored_keys.reserved_names(), _new_secret()

    def created() -> StoredKey:
        config = gateway.snapshot.settings.config
        key = patched(StoredKey("", {}, hashes, time.time(), manager.name), body, config)
        if key.name.lower() in map(str.lower, [LOCAL_KEY, *config.keys, *reserved, *gateway.stored_keys.by_name]):
            message = f"There is or was a key named '{key.name}'. A name is never used twice, so choose another."
            raise ApiError(409, message, code="key_name_taken", param="name")
        return key

    return await _shown(gateway, await _change(gateway, manager, "added", created), secret)


@router.patch("/keys/{name}")
async def update_key(name: str, gateway: CurrentGateway, manager: CurrentPrincipal, body: Body) -> Response:
    def updated() -> StoredKey:
        return patched(_changeable(gateway, name), body, gateway.snapshot.settings.config)

    return await _shown(gateway, await _change(gateway, manager, "changed", updated, *sorted(body.keys() - {"name"})))


@router.post("/keys/{name}/rotate")
async def rotate_key(name: str, gateway: CurrentGateway, manager: CurrentPrincipal, body: Body) -> Response:
    overlap, (secret, hashes) = read_fields(Rotation, body).overlap, _new_secret()

    def rotated() -> StoredKey:
        key, now = _changeable(gateway, name), time.time()
        ends = {old: min(end or now + overlap, now + overlap) for old, end in key.hashes.items()}
        overlapping = [(old, end) for old, end in ends.items() if end > now][-_MAX_SECRETS:]
        return replace(key, hashes=dict(overlapping) | hashes)

    return await _shown(gateway, await _change(gateway, manager, "rotated", rotated), secret)


@router.delete("/keys/{name}")
async def revoke_key(name: str, gateway: CurrentGateway, manager: CurrentPrincipal) -> Response:
    def revoked() -> StoredKey:
        return replace(_changeable(gateway, name), hashes={}, revoked_at=time.time())

    return await _shown(gateway, await _change(gateway, manager, "removed", revoked))


async def _change(
    gateway: Gateway, by: Principal, status: str, make: Callable[[], StoredKey], *fields: str
) -> StoredKey:
    """Store a change, even if the client leaves. Its audit entry is stored first, as `unknown`, and then updated."""
    audit, entry_id, entry = gateway.snapshot.services.audit, new_id(time.time()), None

    def make_and_audit() -> StoredKey:
        nonlocal entry
        # The caller's own key may have been revoked by now.
        _require_manager(gateway.snapshot.keys.current(by.key.name, by.person, by.credential))
        key, user = make(), by.person.name if by.person else None
        entry = KeyEntry(entry_id, "unknown", key.name, key.fields.get("team"), list(fields), by.key.name, user)
        audit.put(entry, replace=False)
        return key

    async def store() -> StoredKey:
        result = "unknown"
        try:
            key, result = await gateway.stored_keys.change(make_and_audit), status
            return key
        except (ApiError, NotApplied):
            result = "failed"
            raise
        finally:
            if entry:
                entry.status = result
                log_entry(entry)
                await asyncio.wait([audit.put_with_retries(entry, replace=True)])

    return await asyncio.shield(store())


def _stored(gateway: Gateway, name: str) -> StoredKey:
    if key := gateway.stored_keys.by_name.get(name):
        return key
    raise ApiError(404, f"There is no key named {name[:64]!r}.", code="key_not_found")


def _changeable(gateway: Gateway, name: str) -> StoredKey:
    if name in gateway.snapshot.settings.config.keys and name not in gateway.stored_keys.by_name:
        raise ApiError(409, f"The key '{name}' is in the config. Change it there.", code="key_in_config")
    if (key := _stored(gateway, name)).revoked_at:
        raise ApiError(404, f"The key '{name}' has been revoked, which is final.", code="key_not_found")
    return key


def _new_secret() -> tuple[str, dict[str, float | None]]:
    """The secret, and the `hashes` of a key that has only this one."""
    secret = SECRET_PREFIX + secrets.token_urlsafe(32)
    return secret, {hash_secret(secret.encode()): None}


async def _shown(gateway: Gateway, key: StoredKey, secret: str | None = None) -> Response:
    used: dict[str, int] = {}
    with suppress(StoreError):  # the reply that has the secret must not fail for want of the last use
        used = await gateway.stored_keys.last_use.read()
    view = stored_view(key, gateway.snapshot.settings.config, used)
    return json_response(view | {"secret": secret} if secret else view)
