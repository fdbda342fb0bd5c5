"""Reads where an HTTP tool puts each value: its request line, query, headers and body, as templates."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

from gateway.config.service import ServiceConfig, ToolConfig
from gateway.config.yaml import Place
from gateway.tools.schema import Flaw, near_miss
from gateway.tools.templates import FIELD_FILTERS, Placeholder, Template

_REQUEST = re.compile(r"([A-Z]+) +(/[^?#]*)(?:\?([^#]*))?")
_BASE_URL = re.compile(r"(https?://[^/?#{}]+)(/[^?#]*)?(?:\?([^#]*))?", re.IGNORECASE)
_FRAMING_HEADERS = ("host", "connection", "upgrade")


class PlaceholderUse(NamedTuple):
    """One occurrence of a placeholder in a tool file."""

    placeholder: Placeholder
    path: Place  # in the tool; for what it inherits, where the tool would override it
    text: str
    whole: bool  # the text is this placeholder and nothing else


class RequestTemplate:
    """A tool's request before any value is filled in. Mistakes are collected in `flaws`, to be reported at once."""

    def __init__(self, config: ToolConfig, service: ServiceConfig) -> None:
        self.flaws: list[Flaw] = []
        self.uses: list[PlaceholderUse] = []
        properties = config.parameters.get("properties")
        self.declared: dict[str, Any] = properties if isinstance(properties, dict) else {}
        self._required = config.parameters.get("required")

        self.method, path, own_query = ("GET", "", "") if service.mcp else self._request_line(config.request)
        base = _BASE_URL.fullmatch((service.mcp and service.mcp.url) or service.base_url)
        if not base:
            self._flaw(("base_url",), "needs a URL such as https://api.example.com, with no template in its host")
        self.origin, base_path, base_query = base.groups("") if base else ("", "", "")
        self.path = self._path(base_path.rstrip("/") + path if path else base_path)
        query = _parse_query(base_query) | service.query | _parse_query(own_query) | config.query
        self.query: dict[str, Any] = self._data(query, ("query",))
        self.form: dict[str, Any] | None = self._data(config.form or {} if config.files else config.form, ("form",))
        self.files: dict[str, dict[str, Template]] = {
            field: self._data(file.model_dump(), ("files", field)) for field, file in config.files.items()
        }
        self.body = self._data(config.body, ("body",))

        self.headers: dict[str, Template] = {}
        self.cookies: dict[str, Template] = {}
        overridden = {name.lower() for name in config.headers} - {"cookie"}
        for name, value in service.headers.items():
            if name.lower() not in overridden:
                self._header(name, value)
        for name, value in config.headers.items():
            self._header(name, value)

    def _flaw(self, path: Place, message: str) -> None:
        self.flaws.append((path, message))

    def _request_line(self, line: str) -> tuple[str, ...]:
        if match := _REQUEST.fullmatch(line.strip()):
            return match.groups("")
        self._flaw(("request",), "the path must start with / and hold no #; the host belongs in base_url")
        return "GET", "/", ""

    def _path(self, source: str) -> Template:
        template = self._template(source, ("request",))
        for index, part in enumerate(template.parts):
            if isinstance(part, str):
                for name in re.findall(r"\{\+?([^{}|]*)[^{}]*\}", part):
                    self._flaw(("request",), f"{{{name}}} is not in parameters{near_miss(name, self.declared)}")
                template.parts[index] = quote(part, safe="/%:@!$&'()*+,;=")
        return template

    def _header(self, name: str, value: str) -> None:
        path = ("headers", name)
        name = "Cookie" if name.lower() == "cookie" else name
        if name == "Cookie" and "=" in value:
            for cookie in filter(str.strip, value.split(";")):
                cookie_name, _, content = cookie.strip().partition("=")
                self.cookies[cookie_name] = self._template(content, path)
                if "{" in cookie_name:
                    self._flaw(path, "a cookie's name cannot hold a template")
            return
        self.headers[name] = self._template(value, path)
        if name.lower() in _FRAMING_HEADERS and self.headers[name].placeholders:
            self._flaw(path, "this header decides how the request travels, so it cannot hold a template")

    def _data(self, value: Any, path: Place) -> Any:
        if isinstance(value, str):
            return self._template(value, path)
        if isinstance(value, list):
            return [self._data(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        for key, item in value.items():
            if item is None and len(value) == 1 and (key in self.declared or str(key).startswith("caller.")):
                self._flaw(path, f'YAML reads {{{key}}} as a mapping: put it in quotes, as "{{{key}}}"')
            if any(name in self.declared for name in re.findall(r"\{([^{}]+)\}", str(key))):
                self._flaw((*path, key), "only values are templates, not keys")
        return {str(key): self._data(item, (*path, key)) for key, item in value.items()}

    def _template(self, source: str, path: Place) -> Template:
        try:
            template = Template(source, self.declared)
        except ValueError as error:
            self._flaw(path, str(error))
            return Template("", ())
        whole = template.whole is not None
        for placeholder in template.placeholders:
            name = placeholder.name
            self.uses.append(PlaceholderUse(placeholder, path, source, whole))
            if not whole and not placeholder.bound and not self._always_given(name):
                self._flaw(path, f"{name} is optional, but this text needs it: make it required or give it a default")
            if placeholder.filter in FIELD_FILTERS and not (whole and len(path) == 2 and path[0] in ("query", "form")):
                self._flaw(path, f"|{placeholder.filter} works only on a whole value directly under query or form")
        return template

    def _always_given(self, name: str) -> bool:
        schema = self.declared[name]
        has_default = isinstance(schema, dict) and schema.get("default") is not None
        return has_default or (isinstance(self._required, list) and name in self._required)


def _parse_query(text: str) -> dict[str, Any]:
    query: dict[str, list[str]] = {}
    for key, value in parse_qsl(text, keep_blank_values=True):
        query.setdefault(key, []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in query.items()}
