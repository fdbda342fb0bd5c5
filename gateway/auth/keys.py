"""Finds the key of a secret or of a person, under one version of the config."""

import hashlib
import time
from collections.abc import Iterable

from gateway.auth.key import LOCAL_KEY, TEAM_KEY_PREFIX, Key, key_configs
from gateway.auth.person import Person
from gateway.auth.stored_keys import SECRET_PREFIX, StoredKey, StoredKeys
from gateway.config.gateway import GatewayConfig
from gateway.config.keys import KeyConfig
from gateway.core.errors import ApiError


def conflict_of(key: StoredKey, config: GatewayConfig) -> str | None:
    """Why a stored key cannot be used under this config."""
    if key.name in config.keys:
        return "a key in the config has the same name"
    if "team" in key.fields and key.fields["team"] not in config.teams:  # it must not escape the team's limits
        return "its team is not in the config"
    return None


class Keys:
    """All keys. `by_name` has those in the config; a stored one is resolved against the config on first use."""

    def __init__(self, config: GatewayConfig, stored: StoredKeys | None = None) -> None:
        self._config = config
        self._stored = stored
        self._resolved: dict[str, tuple[StoredKey, Key]] = {}
        self.required = bool(config.keys or config.issuers)
        self.issuers = config.issuers
        self.by_name = {name: Key.resolve(name, key, config) for name, key in key_configs(config).items()}
        # Only hashes are compared, so the time taken says nothing about how much of a secret was right.
        self._by_hash = {
            secret_hash: key
            for key in self.by_name.values()
            for secret_hash in [
                *(hash_secret(s.encode()) for s in key.config.secret),
                *map(str.lower, key.config.sha256),
            ]
        }
        self._groups = [(group, name) for name, team in config.teams.items() for group in team.groups]

    def find(self, secret_hash: str) -> Key | None:
        """The key that has this secret. A gateway with no keys takes any."""
        if not self.required:
            return self.by_name[LOCAL_KEY]
        if key := self._by_hash.get(secret_hash):
            return key
        stored = self._stored and self._stored.by_hash.get(secret_hash)
        if not stored or ((overlap_end := stored.hashes[secret_hash]) and overlap_end <= time.time()):
            return None
        return self._resolve(stored)

    async def find_new(self, secret: bytes, secret_hash: str) -> Key | None:
        """Asks the store about a secret that `find` does not know: another worker may just have made it."""
        if not (self._stored and secret.startswith(SECRET_PREFIX.encode())):
            return None
        await self._stored.refresh()
        if (key := self.find(secret_hash)) or not (stored := self._stored.by_hash.get(secret_hash)):
            return key
        cause = "it has expired" if stored.status == "expired" else conflict_of(stored, self._config)
        raise ApiError(401, f"The API key was refused: {cause or 'it has been rotated'}.", code="invalid_api_key")

    def note_use(self, key: Key) -> None:
        if key.is_stored and self._stored:
            self._stored.last_use.note(key.name)

    def named(self, name: str) -> Key | None:
        if key := self.by_name.get(name):
            return key
        stored = self._stored and self._stored.by_name.get(name)
        return self._resolve(stored) if stored else None

    async def refresh_for(self, *names: str) -> None:
        """Reread the stored keys, unless all these names are in the config. Raises StoreError."""
        if self._stored and any(name not in self.by_name for name in names):
            await self._stored.refresh()

    async def configured_and(self, names: Iterable[str]) -> list[Key]:
        """The config's keys, and the stored ones among `names`, since those may be very many. Raises StoreError."""
        names = dict.fromkeys([*self.by_name, *names])
        await self.refresh_for(*names)
        return list(filter(None, map(self.named, names)))

    async def confirm(self, key: Key) -> None:
        """Make sure that this worker's copy of a stored key is recent. Raises StoreError if it cannot."""
        if key.is_stored and self._stored:
            await self._stored.confirm()

    def of_person(self, person: Person) -> Key:
        """The key of the first team that lists one of their groups. Raises a 403 if there is none."""
        for group, team in self._groups:
            if person.is_in(group):
                return self.by_name[TEAM_KEY_PREFIX + team]
        claim = self.issuers[person.issuer].groups
        cause = "no team lists any of their groups" if person.groups else f"the token's {claim!r} claim lists no groups"
        raise ApiError(403, f"The user {person.name!r} is in no team: {cause}.", code="no_team")

    def current(self, name: str, person: Person | None, secret_hash: str = "") -> Key:
        """The key of a caller who was let in earlier, as it is now. Raises a 401 or 403 if they no longer would be.

        A token that has expired since does not stop them. Nor does a rotation, unless `secret_hash` is given.
        """
        person = person and Person.of(person.claims, self.issuers)
        if person and name.startswith(TEAM_KEY_PREFIX):
            return self.of_person(person)
        key = self.find(secret_hash) if secret_hash else self.named(name)
        if key is None or key.name != name:
            raise ApiError(401, "The API key has been revoked.", code="invalid_api_key")
        return key

    def _resolve(self, stored: StoredKey) -> Key | None:
        if stored.status != "active":
            return None
        resolved = self._resolved.get(stored.name)
        if not resolved or resolved[0] is not stored:
            if conflict_of(stored, self._config):
                return None
            key = Key.resolve(stored.name, KeyConfig.model_validate(stored.fields), self._config, is_stored=True)
            resolved = self._resolved[stored.name] = stored, key
        return resolved[1]


def hash_secret(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()
