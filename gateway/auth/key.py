"""A key: the grants and limits under which a request runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gateway.auth.grants import Grant
from gateway.config.gateway import GatewayConfig
from gateway.config.keys import GrantsConfig, KeyConfig, LoopConfig, Relay
from gateway.core.errors import ApiError

LOCAL_KEY = "local"
TEAM_KEY_PREFIX = "team:"  # no configured name has a colon

_INHERITED = GrantsConfig.model_fields.keys() - {"limits"}  # a team's limits are shared, not copied


@dataclass(frozen=True, eq=False)
class Key:
    name: str
    config: KeyConfig  # with what it inherits from its team
    tools_granted: Grant
    models_granted: Grant | None
    loop: LoopConfig
    relay: Relay
    is_stored: bool = False  # made at run time, so it can change while the config does not

    @classmethod
    def resolve(cls, name: str, key: KeyConfig, gateway: GatewayConfig, *, is_stored: bool = False) -> "Key":
        key = _with_team(key, gateway)
        own_loop = {field: getattr(key.loop, field) for field in key.loop.model_fields_set} if key.loop else {}
        return cls(
            name,
            key,
            tools_granted=Grant(tuple(key.tools or ()), key.read_only),
            models_granted=None if key.models is None else Grant(tuple(key.models)),
            loop=gateway.loop.model_copy(update=own_loop),
            relay=key.relay or gateway.relay,
            is_stored=is_stored,
        )

    @property
    def team(self) -> str | None:
        return self.config.team

    @property
    def attributes(self) -> Mapping[str, object]:
        return self.config.attributes

    @property
    def is_team_key(self) -> bool:
        """Whether it is the key, with no secret, that all the people who sign in to a team share."""
        return self.name.startswith(TEAM_KEY_PREFIX)

    def may_use_model(self, model: str) -> bool:
        return self.models_granted is None or self.models_granted.allows(model)

    def require_model(self, model: str) -> None:
        if not self.may_use_model(model):
            message = f"This key may not use the model {model!r}. GET /v1/models lists those that it may."
            raise ApiError(403, message, param="model", code="model_not_allowed")

    def offers_tools(self, request_has_tools: bool) -> bool:
        """Whether a request that names no server tools is offered those that are granted."""
        return self.config.offer == "always" or (self.config.offer == "with_tools" and request_has_tools)


def key_configs(config: GatewayConfig) -> dict[str, KeyConfig]:
    """The config's keys, and one for each team that people sign in to, with what they inherit."""
    if not (config.keys or config.issuers):
        return {LOCAL_KEY: KeyConfig(tools=["*"], admin=True, direct=True)}
    teams = {TEAM_KEY_PREFIX + name: KeyConfig(team=name) for name, team in config.teams.items() if team.groups}
    return {name: _with_team(key, config) for name, key in (config.keys | teams).items()}


def inherited_fields(team: GrantsConfig, own: Iterable[str]) -> set[str]:
    """The fields that a key takes from its team, given those that it sets itself."""
    return (team.model_fields_set & _INHERITED).difference(own)


def _with_team(key: KeyConfig, gateway: GatewayConfig) -> KeyConfig:
    if not key.team:
        return key
    team = gateway.teams[key.team]
    own = {field for field in key.model_fields_set if getattr(key, field) is not None}
    inherited = {field: getattr(team, field) for field in inherited_fields(team, own)}
    return key.model_copy(update=inherited | {"attributes": team.attributes | key.attributes})
