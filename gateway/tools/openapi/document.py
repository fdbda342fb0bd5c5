"""Reads Swagger 2.0 and OpenAPI 3.x as one shape: that of OpenAPI 3."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import msgspec
from msgspec import Struct, field

from gateway.core.messages import Json
from gateway.tools.openapi.errors import Unusable, optional, well_formed
from gateway.tools.openapi.source import SpecSource
from gateway.tools.schema import resolve

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_METHODS = ("get", "head", "post", "put", "patch", "delete")
_COLLECTION_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


class Parameter(Struct):
    name: str
    place: str = field(name="in")  # path, query, header or cookie; or, for a field of the body, body or form
    schema: Any = {}
    description: str | None = None
    required: bool = False
    deprecated: bool = False
    style: str | None = None
    explode: bool | None = None
    content: Json = {}
    slashes: bool = field(default=False, name="x-multi-segment")  # a path parameter that spans segments


@dataclass
class DeclaredReply:
    status: str
    schemas: Json  # by media type
    headers: list[str]
    links: Json

    @property
    def json_schema(self) -> Any:
        return next((schema for media, schema in self.schemas.items() if "json" in media or media == "*/*"), None)


@dataclass
class Operation:
    method: str
    path: str
    raw: Json
    item: Json  # what the path's operations share

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def text(self, key: str) -> str:
        return str(self.raw.get(key) or "")


class Document:
    def __init__(self, source: SpecSource) -> None:
        root = source.root
        version = str(root.get("openapi") or root.get("swagger")) if isinstance(root, dict) else ""
        if not version.startswith(("2", "3")):
            raise Unusable("it has no 'openapi: 3.x' or 'swagger: 2.0' line, so it is not an OpenAPI description")
        self.root: Json = root
        self.url = source.url
        self.swagger = version.startswith("2")
        self._source = source
        self.operations: list[Operation] = []
        self.unreadable: dict[str, str] = {}  # why, by operation or path
        for path, item in self.resolve(root.get("paths") or {}).items():
            if not path.startswith("x-"):
                item = self._resolve_or_report(item, path) or {}
                for method in filter(_METHODS.__contains__, item):
                    if (raw := self._resolve_or_report(item[method], f"{method.upper()} {path}")) is not None:
                        self.operations.append(Operation(method.upper(), path, raw, item))

    def _resolve_or_report(self, node: Any, name: str) -> Json | None:
        try:
            with well_formed():
                return self.resolve(node or {})
        except Unusable as reason:
            self.unreadable[name] = str(reason)
            return None

    def target(self, reference: str) -> Any:
        file, _, pointer = reference.partition("#")
        if (node := resolve(f"#{pointer}", self._source.file(file) if file else self.root)) is None:
            raise Unusable(f"it refers to {reference}, which does not exist")
        return node

    def resolve(self, node: Json) -> Json:
        seen = set()
        while reference := node.get("$ref"):
            if reference in seen:
                raise Unusable(f"{reference} refers only to itself")
            seen.add(reference)
            node = self.target(reference) | {key: value for key, value in node.items() if key != "$ref"}
        return node

    def server(self, operation: Operation) -> str:
        """The URL that the path is relative to. It has no host if neither the description nor its own URL does."""
        if self.swagger:
            schemes = self.root.get("schemes") or [self.url.partition(":")[0] or "https"]
            scheme = "https" if "https" in schemes else schemes[0]
            url = (f"{scheme}://{self.root['host']}" if self.root.get("host") else "") + self.root.get("basePath", "/")
        elif servers := operation.raw.get("servers") or operation.item.get("servers") or self.root.get("servers"):
            variables = servers[0].get("variables") or {}
            url = PLACEHOLDER.sub(lambda name: str(variables.get(name[1], {}).get("default", "")), servers[0]["url"])
        else:
            url = "/"
        return urljoin(self.url, url).rstrip("/")

    def security_schemes(self) -> Json:
        components = self.resolve(self.root.get("components") or {})
        schemes = self.resolve(self.root.get("securityDefinitions") or components.get("securitySchemes") or {})
        return {name: self.resolve(scheme) for name, scheme in schemes.items()}

    def security(self, operation: Operation) -> list[Json]:
        """The alternative ways to sign in. Each maps the schemes that it needs to their scopes."""
        return operation.raw.get("security", self.root.get("security")) or []

    def parameters(self, operation: Operation) -> list[Parameter]:
        """The operation's parameters, without the fields of its body."""
        declared = [raw for raw in self._declared(operation) if raw["in"] not in ("body", "formData", "path")]
        in_path = {raw["name"]: raw for raw in self._declared(operation) if raw["in"] == "path"}
        path = []
        for name in dict.fromkeys(PLACEHOLDER.findall(operation.path)):
            bare = name.strip("+")  # Google writes {+name}, and AWS {name+}, where the slashes stay
            raw = in_path.get(name) or in_path.get(bare) or {"in": "path", "schema": {"type": "string"}}
            slashes = bare != name or raw.get("allowReserved") or raw.get("x-ms-skip-url-encoding")
            path.append({"x-multi-segment": bool(slashes)} | raw | {"name": bare, "required": True})
        return [msgspec.convert(self._upgraded(raw), Parameter, strict=False) for raw in path + declared]

    def body(self, operation: Operation) -> Json:
        if not self.swagger:
            return self.resolve(operation.raw.get("requestBody") or {})
        types = operation.raw.get("consumes") or self.root.get("consumes") or []
        declared = self._declared(operation)
        if whole := next((raw for raw in declared if raw["in"] == "body"), None):
            return whole | {"content": {media: {"schema": whole.get("schema", {})} for media in types or [JSON]}}
        fields = {raw["name"]: self._upgraded(raw) for raw in declared if raw["in"] == "formData"}
        schema = {
            "properties": {name: raw["schema"] for name, raw in fields.items()},
            "required": [name for name, raw in fields.items() if raw.get("required")],
        }
        uploads = any(raw.get("type") == "file" for raw in fields.values())
        media = MULTIPART if uploads or (MULTIPART in types and FORM not in types) else FORM
        return {"content": {media: {"schema": schema, "encoding": fields}}} if fields else {}

    def successes(self, operation: Operation) -> list[DeclaredReply]:
        """The 2xx replies. One that is malformed is left out, since a request can be made without it."""
        replies = []
        with optional():
            for status, raw in self.resolve(operation.raw.get("responses") or {}).items():
                if status.startswith("2"):
                    reply = self.resolve(raw)
                    schemas = {media: (how or {}).get("schema") for media, how in (reply.get("content") or {}).items()}
                    if self.swagger:
                        types = operation.raw.get("produces") or self.root.get("produces") or [JSON]
                        schemas = dict.fromkeys(types, reply.get("schema"))
                    replies.append(
                        DeclaredReply(status, schemas, list(reply.get("headers") or ()), reply.get("links") or {})
                    )
        return replies

    def _declared(self, operation: Operation) -> list[Json]:
        listed = [*(operation.item.get("parameters") or []), *(operation.raw.get("parameters") or [])]
        return list({(raw["name"], raw["in"]): raw for raw in map(self.resolve, listed)}.values())

    def _upgraded(self, parameter: Json) -> Json:
        """The parameter in OpenAPI 3's shape. Swagger 2.0 has its schema inline, and joins lists by default."""
        if not self.swagger or "schema" in parameter:
            return parameter
        joining = parameter.get("collectionFormat", "csv")
        schema = {key: value for key, value in parameter.items() if key != "required"}
        return parameter | {"schema": schema, "style": _COLLECTION_STYLES.get(joining), "explode": joining == "multi"}
