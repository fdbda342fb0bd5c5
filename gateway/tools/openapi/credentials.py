"""Turns what an API wants for signing in into `${VARIABLES}`, which the model never sees."""

import re
from collections import Counter
from urllib.parse import quote, urljoin

from gateway.core.messages import Json
from gateway.tools.openapi.document import Document, Operation, Parameter
from gateway.tools.openapi.errors import Unusable, optional
from gateway.tools.openapi.wording import literal_url, snake, words

_SECRET = re.compile(r"(.*_)?(authorization|api_?(key|token|secret)|(access|auth|private)_(token|key)|client_secret)")
_SECRET_HEADER = re.compile(
    r"(?!.*(page|next|continuation|cursor|partition|sync))(.*_)?(token|key|secret|session(_?id)?)"
)
_ABOUT_SIGNING_IN = re.compile(r"\b(o?auth|authentication|authorization|access token|api key|api token)\b", re.I)
_PREFIX = re.compile(r"(?:prepended|prefix(?:ed)?)(?: with)? [\"'`]([A-Za-z-]+) ?[\"'`]|\b([Tt]oken|Bearer) [<{]")


class Credentials:
    """Credentials as variables whose names start with the service's, so that a description can read no other."""

    def __init__(self, document: Document, service: str, base_url: str, operations: list[Operation]) -> None:
        self._document = document
        self._prefix = service
        self._base_url = base_url
        self._schemes = document.security_schemes()
        self._asked = [way for operation in operations for way in document.security(operation)]
        ways = Counter(tuple(way) for way in self._asked if way)
        self._usual = min(ways, key=lambda way: (-ways[way], self._drawbacks(way)), default=())
        self.service = self._connection(self._usual)
        asked: Counter[str] = Counter()
        for operation in (every := document.operations):
            with optional():
                asked.update(p.name for p in document.parameters(operation) if p.place != "path")
        self._everywhere = [name for name, count in asked.items() if count > max(len(every) * 0.8, 2)]

    def extra(self, operation: Operation) -> Json:
        """The headers and query of an operation whose credentials differ from the service's."""
        ways = [tuple(way) for way in self._document.security(operation)]
        if not ways or any(set(way) <= set(self._usual) for way in ways):
            return {}
        for connection in map(self._connection, sorted(ways, key=self._drawbacks)):
            clashes = "auth" in self.service and "Authorization" in connection.get("headers", {})
            if connection.keys() <= {"headers", "query"} and not clashes:
                return connection
        raise Unusable("it signs in otherwise than the rest; import it into a file of its own with --include")

    def is_secret(self, parameter: Parameter) -> bool:
        """Whether a parameter is a credential, though the description does not declare it as one."""
        name = snake(parameter.name)
        if parameter.place not in ("header", "query", "form", "cookie"):
            return False
        if any(scheme.get("name") == parameter.name for scheme in self._schemes.values()) or _SECRET.fullmatch(name):
            return True
        if parameter.place in ("header", "cookie") and _SECRET_HEADER.fullmatch(name):
            return True
        about = parameter.description or (isinstance(parameter.schema, dict) and parameter.schema.get("description"))
        return name in ("token", "key") and (bool(_ABOUT_SIGNING_IN.search(str(about))) or name in self._everywhere)

    def value(self, parameter: Parameter) -> tuple[str | None, str | None]:
        """What to send for a credential, if anything, and what a person should review about that."""
        variable = self._variable(parameter.name)
        placed = [name.lower() for section in ("headers", "query") for name in self.service.get(section, {})]
        if parameter.name.lower() in placed + (["authorization"] if "auth" in self.service else []):
            return None, None
        if variable in str(self.service):
            if not parameter.required:
                return None, None
            if parameter.place == "query":  # URLs end up in logs
                return None, f"{parameter.name} is sent in a header, and not also in the URL as described"
        # An API may refuse an empty credential, so an optional one is sent only if it is the way to sign in.
        if parameter.required or (not self.service and parameter.name in self._everywhere):
            return variable, None
        return None, f"{parameter.name} is optional and looks like a credential, so it is not sent; --set sends it"

    def _drawbacks(self, way: tuple[str, ...]) -> tuple[bool, bool]:
        """Ranks a way to sign in: one in the URL is worst, since URLs are logged, and a token beats a password."""
        connection = self._connection(way)
        return "query" in connection, "auth" in connection

    def _variable(self, name: str) -> str:
        return "${" + "_".join([self._prefix, *words(name)]).upper() + "}"

    def _connection(self, way: tuple[str, ...]) -> Json:
        connection: Json = {}
        for name in way:
            for section, values in self._sign_in(name).items():
                connection.setdefault(section, {}).update(values)
        return connection

    def _sign_in(self, scheme_name: str) -> Json:
        scheme = self._schemes.get(scheme_name, {})  # one that is named but not defined is taken for a bearer token
        kind = str(scheme.get("scheme") or scheme.get("type")).lower()
        if kind == "apikey":
            name, value = str(scheme["name"]), self._variable(scheme["name"])
            if name.lower() == "authorization" and (prefix := _prefix(scheme_name, scheme)):
                return {"headers": {"Authorization": f"{prefix} {self._variable('token')}"}}
            if scheme["in"] == "cookie":
                return {"headers": {"Cookie": f"{quote(name)}={value}"}}
            return {"query" if scheme["in"] == "query" else "headers": {name: value}}
        if kind == "basic":
            return {"auth": {"basic": [self._variable("username"), self._variable("password")]}}
        if kind == "mutualtls":
            return {"tls": {"cert": self._variable("cert_file"), "key": self._variable("key_file")}}
        flow = scheme if scheme.get("flow") == "application" else scheme.get("flows", {}).get("clientCredentials")
        if flow:
            oauth2 = {
                "token_url": literal_url(urljoin(self._base_url + "/", flow["tokenUrl"])),
                "client_id": self._variable("client_id"),
                "client_secret": self._variable("client_secret"),
            }
            scopes = {literal_url(scope) for way in self._asked for scope in way.get(scheme_name) or []}
            return {"auth": {"oauth2": oauth2 | ({"scope": " ".join(sorted(scopes))} if scopes else {})}}
        return {"headers": {"Authorization": f"Bearer {self._variable('token')}"}}


def _prefix(name: str, scheme: Json) -> str | None:
    """The word before the token in `Authorization`, which Swagger 2.0 can state only in prose."""
    if stated := _PREFIX.search(text := str(scheme.get("description"))):
        return stated[1] or stated[2]
    return "Bearer" if "bearer" in f"{name} {text}".lower() else None
