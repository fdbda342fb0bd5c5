"""Who asked for an approval, and who may decide it."""

from msgspec import Struct

from gateway.auth.key import TEAM_KEY_PREFIX
from gateway.auth.person import Person
from gateway.auth.principal import Principal
from gateway.config.approvals import Deciders


class Parties(Struct, omit_defaults=True, kw_only=True):
    name: str  # the tool's
    key: str
    user: str | None
    person: Person | None = None  # the end user, if they were verified
    deciders: Deciders

    def may_decide(self, who: Principal) -> bool:
        """A verified person cannot approve their own call, even if its app only asserted their name."""
        if self.deciders == "caller":
            return self._is_caller(who)
        if who.person and (who.person.is_same(self.person) if self.person else who.user == self.user):
            return False
        return who.is_among(self.deciders)

    @property
    def user_id(self) -> tuple[str, str] | str | None:
        return self.person.id if self.person else self.user

    def may_read(self, who: Principal) -> bool:
        """An app may read those of any end user whom it asserted, since it could assert them again."""
        return self.may_decide(who) or self._is_caller(who if who.user else who.for_user(self.user))

    def _is_caller(self, who: Principal) -> bool:
        is_same_key = who.key.name == self.key or (who.key.is_team_key and self.key.startswith(TEAM_KEY_PREFIX))
        return is_same_key and who.user_id == self.user_id


class Listed(Parties, omit_defaults=True, kw_only=True):
    """What a list of approvals holds of each, so that a listing need not load those that it leaves out."""

    pending_until: float = 0  # time alone cannot end it before this

    @classmethod
    def of(cls, parties: Parties, pending_until: float) -> "Listed":
        if person := parties.person:  # without their groups and other claims, which can be large
            person = Person(person.issuer, person.name, frozenset(), person.identifying_claims, person.only_issuer)
        name, key, user, deciders = parties.name, parties.key, parties.user, parties.deciders
        return cls(name=name, key=key, user=user, person=person, deciders=deciders, pending_until=pending_until)
