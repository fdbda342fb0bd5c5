"""A verified person, read from the claims of a token."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gateway.config.issuers import ANYONE, IssuerConfig
from gateway.core.errors import ApiError
from gateway.core.messages import Json


def bad_token(cause: str) -> ApiError:
    return ApiError(401, f"The token was refused: {cause}.", code="invalid_token")


class Person(Struct, frozen=True):
    """A user whom an issuer has verified. It holds no token, so it may be stored."""

    issuer: str  # as the config names it
    name: str  # the issuer's `user` claim
    groups: frozenset[str]
    claims: Json
    only_issuer: bool  # whether groups may be written without the issuer's name

    @classmethod
    def of(cls, claims: Json, issuers: Mapping[str, IssuerConfig]) -> "Person":
        """Reads claims that have been verified. Raises a 401 if they name nobody under these issuers."""
        issuer = next((name for name, config in issuers.items() if config.url == claims["iss"]), None)
        if issuer is None:
            raise bad_token("its issuer is no longer trusted")
        config = issuers[issuer]
        if claims.get("email_verified") in (False, "false"):  # Cognito sends text
            if config.user == "email":
                raise bad_token("its issuer has not verified its email address")
            claims = {name: value for name, value in claims.items() if name != "email"}
        name, groups = _claim(claims, config.user), _claim(claims, config.groups)
        if type(name) not in (str, int) or name == "":
            raise bad_token(f"it has no {config.user!r} claim to name the user")
        listed = groups if isinstance(groups, list) else [groups]
        return cls(issuer, str(name), frozenset([g for g in listed if isinstance(g, str)]), claims, len(issuers) == 1)

    @property
    def id(self) -> tuple[str, str]:
        """The issuer and the subject. Unlike a name, this pair is unique and never passes to someone else."""
        return self.claims["iss"], self.claims["sub"]

    def is_same(self, other: "Person") -> bool:
        """Whether both may be one human, who can have a subject for each client, and at Entra two issuer URLs."""
        ours, theirs = self.identifying_claims, other.identifying_claims
        if ours["iss"] == theirs["iss"] and (self.id == other.id or self.name == other.name):
            return True
        shared = ours.keys() & theirs.keys() & {"oid", "email"}
        return any(str(ours[name]).lower() == str(theirs[name]).lower() for name in shared)

    @property
    def identifying_claims(self) -> Json:
        """The claims that `id` and `is_same` read. `oid` is Entra's id for a person, whatever the client."""
        return {name: value for name in ("iss", "sub", "oid", "email") if (value := self.claims.get(name))}

    def claim(self, name: str) -> Any:
        return _claim(self.claims, name)

    def is_in(self, group: str) -> bool:
        """Whether they are in a group, as the config writes it: `finance`, `corp/finance`, `corp/*` or `*`."""
        issuer, slash, name = group.partition("/")
        if slash and issuer == self.issuer:
            return name == ANYONE or name in self.groups
        return group == ANYONE or (self.only_issuer and group in self.groups)


def _claim(claims: Json, name: str) -> Any:
    """The claim of this very name, which may be a URL, or else a nested one such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
