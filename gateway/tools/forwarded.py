"""Client headers that a tool forwards with `{caller.headers.X}`: which are credentials, and how they are hidden."""

import re
from collections.abc import Iterable
from dataclasses import replace

from gateway.auth.principal import Principal
from gateway.config.credentials import in_forwarded, is_credential_name
from gateway.config.secrets import MASK, Redact, Redactor, masked
from gateway.config.service import ToolConfig
from gateway.core.messages import Json
from gateway.tools.http.request_template import PlaceholderUse

_STAND_IN = "ToolwayHiddenHeader"  # unlike MASK, it is the same in every encoding
_MAX_SECRETS, _MAX_PUNCTUATION = 100, 300


class ForwardedHeaders:
    """The headers that one tool's templates use."""

    def __init__(self, uses: Iterable[PlaceholderUse], redact: Redact) -> None:
        self.redact = redact
        self.fields: dict[str, list[str]] = {}  # for each header, the names of the fields that it is put in
        self._identifying: set[str] = set()  # those that say what is read or who reads, whatever their own names
        for use in uses:
            if header := use.placeholder.header:
                fields = [step for step in use.path[1:] if isinstance(step, str)]
                self.fields.setdefault(header, []).extend(fields)
                if use.path[0] == "request" or any(map(is_credential_name, fields)):
                    self._identifying.add(header)
        self.names = frozenset(self.fields)

    def redactor(self, caller: Principal, tool: ToolConfig) -> Redact:
        """Masks the configured secrets and the caller's, also those that only other tools forward.

        The exception is a shared cache: a header that is no part of its key must not alter what other callers get.
        """
        if not caller.headers:
            return self.redact
        names = self.names & caller.headers.keys() if tool.cache and tool.cache.shared else caller.headers
        parts = {part for name in names for part in self._secrets(name, caller)}
        if not parts:
            return self.redact
        redact_headers = Redactor(sorted(parts, key=lambda part: (-len(part), part))[:_MAX_SECRETS])
        return lambda text: redact_headers(self.redact(text))

    def for_preview(self, caller: Principal) -> Principal:
        """The caller with a stand-in for each header that is a secret, or that may change on a retry.

        If the finished preview were masked instead, a caller could hide an argument by sending it as a header too.
        """
        public = {name for name in caller.identifying_headers if not self._secrets(name, caller)}
        return _hiding(caller, self.names - public)

    def masked(self, preview: Json) -> Json:
        """Masks the configured secrets, and the stand-ins that `for_preview` put in."""
        return {part: masked(value, self._mask) for part, value in preview.items()}

    def for_identity(self, caller: Principal) -> Principal:
        """The caller with a stand-in for each tracing header. Tokens stay, since they may decide what the API shows."""
        kept = {*caller.identifying_headers, *caller.transient_headers, *self._identifying}
        return _hiding(caller, self.names - kept)

    def _mask(self, text: str) -> str:
        return self.redact(text).replace(_STAND_IN, MASK)

    def _secrets(self, name: str, caller: Principal) -> list[str]:
        secrets = in_forwarded(caller.headers[name], name, self.fields.get(name, ()))
        return [part for secret in secrets for part in _searchable(secret)]


def _hiding(caller: Principal, names: frozenset[str]) -> Principal:
    stand_ins = dict.fromkeys(names & caller.headers.keys(), _STAND_IN)
    return replace(caller, headers={**caller.headers, **stand_ins}) if stand_ins else caller


def _searchable(secret: str) -> list[str]:
    """The secret, or its plain stretches if it has backslashes or so much punctuation that masking would be slow."""
    stretches = re.split(r"[^A-Za-z0-9_-]", secret)
    return stretches if "\\" in secret or len(stretches) > _MAX_PUNCTUATION else [secret]
