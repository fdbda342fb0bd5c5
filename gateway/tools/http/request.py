"""Turns valid arguments and a caller into one HTTP request."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from gateway.core.messages import Json
from gateway.tools.argument_errors import brief
from gateway.tools.http import encoding
from gateway.tools.http.encoding import Fields
from gateway.tools.http.request_template import RequestTemplate
from gateway.tools.templates import ABSENT, Placeholder, Template, TemplateContext, as_text, render
from gateway.tools.tool import Refused

MAX_URL = 32_000
_JSON_LINES = re.compile("ndjson|jsonl")
_STEP = re.compile(r"[^\[\]]+")


class Request(msgspec.Struct):
    method: str
    url: str
    headers: dict[str, str]
    content: bytes = b""
    body: Any = None  # the content before encoding: JSON data or text


class RequestBuilder:
    def __init__(self, template: RequestTemplate) -> None:
        self._template = template
        self._placed = {use.placeholder.name for use in template.uses if not use.placeholder.bound}
        body = template.body if template.form is None else template.form
        if template.method in ("GET", "HEAD", "DELETE"):
            self._rest_in_body = body == {}
        else:
            self._rest_in_body = body is None or isinstance(body, dict)
        self._has_body = body is not None or (self._rest_in_body and bool(template.declared.keys() - self._placed))
        self._beside_rest: Json = (body or {}) if self._rest_in_body else template.query
        # Some servers merge the query and the body, so what the caller fixes in one is kept out of both.
        fixed = [use.path for use in template.uses if use.placeholder.bound and len(use.path) > 1]
        self._bound_names = [str(path[1]) for path in fixed if path[0] != "headers"]
        self._type_header = next((name for name in template.headers if name.lower() == "content-type"), "Content-Type")

    def unplaced(self) -> tuple[str, list[str]]:
        """Where the arguments go that no template names (`query`, `body` or `form`), and which those are."""
        template = self._template
        place = "query" if not self._rest_in_body else "body" if template.form is None else "form"
        return place, [name for name in template.declared if name not in self._placed]

    def build(self, context: TemplateContext) -> Request:
        template, rest = self._template, context.arguments
        if self._placed:
            rest = {name: value for name, value in rest.items() if name not in self._placed}
        if extras := rest.keys() - template.declared.keys():
            _refuse_lookalikes(extras - self._beside_rest.keys(), [*self._beside_rest, *self._bound_names])
        url = template.origin + template.path.text(context, encoding.in_path)
        if query := self._fields(template.query, {} if self._rest_in_body else rest, context):
            url += "?" + encoding.urlencoded(query)
        if len(url) > MAX_URL:
            raise Refused("invalid", f"The arguments make a URL of over {MAX_URL:,} characters. Send less at a time.")
        headers = _texts(template.headers, context, encoding.in_header) if template.headers else {}
        request = Request(template.method, url, headers)
        if template.cookies and (cookies := _texts(template.cookies, context, encoding.in_cookie)):
            pairs = [request.headers.get("Cookie"), *map("=".join, cookies.items())]
            request.headers["Cookie"] = "; ".join(filter(None, pairs))
        if self._has_body or (rest and self._rest_in_body):
            self._add_body(request, rest if self._rest_in_body else {}, context)
        return request

    def _add_body(self, request: Request, rest: Json, context: TemplateContext) -> None:
        template = self._template
        content_type = request.headers.get(self._type_header, "")
        body: Any
        if template.form is None:
            configured = {} if template.body is None else template.body
            content_type = content_type or "application/json"
            if isinstance(configured, Template) and not configured.whole:
                body = encoding.text_body(configured, context, content_type.lower())
            elif isinstance(configured, dict):
                body = _merged(configured, rest, context)
            elif (body := render(configured, context)) is ABSENT:
                return
            is_lines = _JSON_LINES.search(content_type)
            if is_lines and isinstance(body, list):
                body = "".join(f"{as_text(line)}\n" for line in body)
            is_text = isinstance(body, str) and bool(is_lines or "json" not in content_type)
        elif template.files or content_type.startswith("multipart/form-data"):
            content_type, body = encoding.multipart(self._fields(template.form, rest, context), [*self._files(context)])
            is_text = True
        else:
            content_type = content_type or "application/x-www-form-urlencoded"
            body, is_text = encoding.urlencoded(self._fields(template.form, rest, context)), True
        request.headers[self._type_header] = content_type
        request.body = body
        request.content = body.encode() if is_text else msgspec.json.encode(body)

    def _files(self, context: TemplateContext) -> Iterator[encoding.UploadFile]:
        for field, file in self._template.files.items():
            if (content := file["content"].value(context)) not in (ABSENT, None):
                given = _texts({"name": file["name"], "type": file["type"]}, context, encoding.in_header)
                media_type = given.get("type") or "application/octet-stream"
                yield encoding.UploadFile(field, given.get("name") or field, media_type, as_text(content))

    def _fields(self, configured: Json, rest: Json, context: TemplateContext) -> Fields:
        fields: Fields = []
        loose: Fields = []  # those whose keys the model had a say in
        for key, node in configured.items():
            value = render(node, context)
            whole = node.whole if isinstance(node, Template) else None
            style = whole.filter if whole else None
            if style == "explode" and isinstance(value, dict):
                _refuse_lookalikes(value.keys() - configured.keys(), configured.keys() - {key})
                for name, member in value.items():
                    if name == key or name not in configured:
                        encoding.add_fields(loose, name, member)
            elif value is not ABSENT:
                from_model = whole and not whole.bound and isinstance(value, dict)
                encoding.add_fields(loose if from_model else fields, key, value, indexed=style == "deep")
        for name, value in rest.items():
            if name not in configured or (isinstance(value, dict) and isinstance(configured[name], dict)):
                encoding.add_fields(loose, name, value)
        if fields and loose:
            loose = _clear_of(fields, loose)
        return fields + loose


def _stem(name: str) -> str:
    """The name as a lax server reads it: `Tenant`, `tenant[]` and `tenant.id` are all `tenant`."""
    return re.sub(r"[\W_]", "", re.split(r"(?<=\w)[\[.]", name, maxsplit=1)[0]).casefold()


def _refuse_lookalikes(names: Iterable[str], configured: Iterable[str]) -> None:
    taken = set(map(_stem, configured))
    for name in names:
        if _stem(name) in taken:
            raise Refused("invalid", f"The tool sets {brief(name)} itself. Leave it out.")


def _clear_of(fixed: Fields, loose: Fields) -> Fields:
    """The `loose` fields, without those that a server would read as a `fixed` one or as a member of it."""
    taken = {_steps(key) for key, _ in fixed}
    depths = set(map(len, taken))
    return [field for field in loose if not any(_steps(field[0])[:depth] in taken for depth in depths)]


def _steps(key: str) -> tuple[str, ...]:
    return tuple(_STEP.findall(key.casefold()))


def _texts(
    templates: dict[str, Template], context: TemplateContext, write: Callable[[Placeholder, Any], str]
) -> dict[str, str]:
    return {
        name: template.text(context, write)
        for name, template in templates.items()
        if not template.whole or template.whole.value(context) not in (ABSENT, None)
    }


def _merged(configured: Json, rest: Json, context: TemplateContext) -> Json:
    """The configured body, plus the arguments that no template placed. The configured values win."""
    body = {}
    for key, node in configured.items():
        if isinstance(node, dict) and isinstance(rest.get(key), dict):
            _refuse_lookalikes(rest[key].keys() - node.keys(), node)
            body[key] = _merged(node, rest[key], context)
        elif (value := render(node, context)) is not ABSENT:
            body[key] = value
    return body | {name: value for name, value in rest.items() if name not in configured}
