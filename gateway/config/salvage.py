"""Takes the keys, teams and issuers from a gateway.yaml that may have problems, so that none blocks a revocation."""

from collections.abc import Mapping
from typing import TypeVar

from gateway.config.gateway import GatewayConfig
from gateway.config.keys import KeyConfig
from gateway.config.loader import MainFile
from gateway.config.model import Model
from gateway.config.source import Source

_Entry = TypeVar("_Entry", bound=Model)

# With no keys at all the gateway would ask for none, so removing the last leaves one that has no secret.
_LOCKED = {"(none)": KeyConfig()}


def with_keys_of(main: MainFile, last: GatewayConfig) -> GatewayConfig:
    """`last`, with the keys, teams and issuers that `main` has now."""
    teams = _section(main.source, "teams", main.model.teams, last.teams)
    keys = _section(main.source, "keys", main.model.keys, last.keys)
    keys = {name: key for name, key in keys.items() if key.team is None or key.team in teams}
    issuers = _section(main.source, "issuers", main.model.issuers, last.issuers)
    if not (keys or issuers) and (last.keys or last.issuers):
        keys = _LOCKED
    return last.model_copy(update={"teams": teams, "keys": keys, "issuers": issuers})


def _section(source: Source, section: str, new: Mapping[str, _Entry], old: Mapping[str, _Entry]) -> dict[str, _Entry]:
    """Takes the valid entries and drops the removed ones. A broken one stays, updated with its valid fields."""
    if not _is_readable(source, section):
        return dict(old)
    entries = {}
    for name in map(str, source.names(section)):
        if name in new and source.is_known((section, name)):
            entries[name] = new[name]
        elif name in old:
            entries[name] = _updated(source, section, name, old[name], new[name]) if name in new else old[name]
    return entries


def _is_readable(source: Source, section: str) -> bool:
    if () in source.faults or not isinstance(source.root.value, dict):
        return False
    if section in source.root.value:
        return (section,) not in source.faults
    return all(place[0] in GatewayConfig.model_fields for place in source.faults)  # else it may be misspelled


def _updated(source: Source, section: str, name: str, old: _Entry, new: _Entry) -> _Entry:
    """`old` with the valid fields of `new`. An absent field keeps its old value, since it may just be misspelled."""
    fields = {field for field in new.model_fields_set if source.is_known((section, name, field))}
    secrets = {"secret", "sha256"}
    if fields & secrets and all(source.is_known((section, name, field)) for field in secrets):
        fields |= secrets  # a hash in place of a secret revokes that secret
    return old.model_copy(update={field: getattr(new, field) for field in fields})
