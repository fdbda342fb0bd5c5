"""Who a request acts for, apart from the credential that proved it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gateway.auth.key import Key
from gateway.auth.person import Person
from gateway.config.issuers import GROUP_PREFIX
from gateway.core.digest import digest

# These name one request or one trace, never a person.
_is_tracing_header = re.compile(
    r"trace(parent|state)|baggage|b3|sentry-trace|newrelic|x-cloud-trace-context|x-(b3|datadog|stainless)-.*"
    r"|(.*-)?(request|correlation|trace|span)-?id"
).fullmatch


@dataclass(frozen=True)
class Principal:
    key: Key
    user: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)  # those that a granted tool forwards, in lower case
    transient_headers: frozenset[str] = frozenset()  # forwarded headers that do not say who the caller is
    credential: str = ""  # the hash of the secret that was presented, so that its removal can stop a run
    person: Person | None = None  # the end user, if an issuer vouches for them; `user` is then their name
    token: str = field(default="", repr=False)  # the person's own. It is for token exchange, and goes nowhere else
    request_scope: str = ""  # for work that outlives its request, and has only some of its headers: the `scope` it had
    session_scope: str = ""  # likewise, the `scope` that `for_session` gave it

    def for_user(self, user: str | None) -> "Principal":
        """This principal with the end user that a request asserts, which cannot displace a verified one."""
        return self if self.person or not user else replace(self, user=user, request_scope="")

    def for_session(self, session: str | None) -> "Principal":
        """For memory and retries alone, a client's session id stands in for an end user that it does not name."""
        if self.is_named or not session:
            return self
        return replace(self, user=f"session:{session}", request_scope=self.session_scope)

    @property
    def user_verified(self) -> bool:
        return self.person is not None

    @property
    def user_id(self) -> tuple[str, str] | str | None:
        """The end user's id. A verified one's is a pair, which no asserted name can equal."""
        return self.person.id if self.person else self.user

    @property
    def name(self) -> str:
        """Who is known to be acting: the verified person, or else the key."""
        return self.person.name if self.person else self.key.name

    def is_among(self, approvers: Iterable[str]) -> bool:
        """Whether a list of keys and `group:NAME` entries includes it."""
        return any(
            bool(self.person and self.person.is_in(entry.removeprefix(GROUP_PREFIX)))
            if entry.startswith(GROUP_PREFIX)
            else entry == self.key.name
            for entry in approvers
        )

    @cached_property
    def id(self) -> str:
        """A hash of the key and the end user. It outlasts a rotated secret, a refreshed token and a change of team."""
        return digest(self._key_id, self.user_id, {})

    @property
    def _key_id(self) -> str | None:
        return None if self.key.is_team_key else self.key.name

    @cached_property
    def identifying_headers(self) -> dict[str, str]:
        """The forwarded headers that may tell two people apart."""
        return {
            name: value
            for name, value in self.headers.items()
            if not (name in self.transient_headers or _is_tracing_header(name))
        }

    @cached_property
    def header_digests(self) -> dict[str, str]:
        """`identifying_headers`, in a form that may be stored."""
        return {name: digest(self.id, value) for name, value in self.identifying_headers.items()}

    def differing_header(self, digests: Mapping[str, str] | None) -> str | None:
        """A header by which this caller may be another person than the one whose `header_digests` are given."""
        if digests is None:
            return None
        names = sorted(digests.keys() | self.header_digests.keys())
        return next((name for name in names if digests.get(name) != self.header_digests.get(name)), None)

    @property
    def is_named(self) -> bool:
        """Whether it stands for one person, and not for everyone behind its key."""
        return self.user is not None

    @cached_property
    def scope(self) -> str:
        """The id under which the caller's private state is kept: memory, cached reads and MCP sessions."""
        return self.request_scope or digest(self._key_id, self.user_id, self.identifying_headers)
