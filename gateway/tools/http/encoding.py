"""How a value is written into a path, header, query, form or XML, so that it stays one value there."""

import hashlib
import html
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from gateway.tools.templates import Placeholder, Template, TemplateContext, as_text, joined

Fields = list[tuple[str, str]]

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_XML = re.compile(r"[/+]xml\b")
_CDATA_MARK = re.compile(r"<!\[CDATA\[|\]\]>")
_ESCAPES = [quote(bytes([byte]), safe="") for byte in range(256)]
_IN_FILE_NAME = re.compile(r'[\x00-\x1f\x7f"\\]')


class UploadFile(NamedTuple):
    field: str
    name: str
    type: str
    content: str


def in_path(placeholder: Placeholder, value: Any) -> str:
    text = "" if value is None else joined(value, ",")
    segments = text.split("/") if placeholder.slashes else [text]
    if "" in segments or "." in segments or ".." in segments:
        subject = "no part of it between slashes can be" if placeholder.slashes else "it cannot be"
        raise placeholder.refuse(f"goes into a URL's path, so {subject} empty, '.' or '..'")
    is_list = placeholder.filter == "csv" or isinstance(value, list | dict)
    return "/".join([quote(segment, safe="," if is_list else "") for segment in segments])


def in_header(placeholder: Placeholder, value: Any) -> str:
    text = joined(value, ",")
    if _CONTROL.search(text):
        raise placeholder.refuse("goes into a header, so it cannot hold line breaks or control characters")
    return text


def in_cookie(_: Placeholder, value: Any) -> str:
    return quote(joined(value, ","), safe="!#$&'()*+/:<=>?@[]^`{|}")


def text_body(template: Template, context: TemplateContext, content_type: str) -> str:
    """A body that is written out around its values. In XML or a form, a value cannot add an element or a field."""
    is_xml = _XML.search(content_type)
    escape = html.escape if is_xml else _escaped if "urlencoded" in content_type else str
    pieces, in_cdata = [], False
    for part in template.parts:
        if isinstance(part, str):
            pieces.append(part)
            if is_xml and (marks := _CDATA_MARK.findall(part)):
                in_cdata = marks[-1] != "]]>"
        else:
            text = as_text(part.value(context))
            pieces.append(text.replace("]]>", "]]]]><![CDATA[>") if in_cdata else escape(text))
    return "".join(pieces)


def add_fields(fields: Fields, key: str, value: Any, indexed: bool = False) -> None:
    """A list repeats its key and an object becomes `key[name]`. Items that have keys of their own need an index."""
    if isinstance(value, dict):
        for name, item in value.items():
            add_fields(fields, f"{key}[{name}]", item, indexed)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            add_fields(fields, f"{key}[{index}]" if indexed or isinstance(item, dict | list) else key, item, indexed)
    elif value is not None:
        fields.append((key, as_text(value)))


def urlencoded(fields: Fields) -> str:
    return "&".join([f"{_escaped(key)}={_escaped(value)}" for key, value in fields])


def _escaped(text: str) -> str:
    """Like `quote` with nothing safe, in one pass of C."""
    return text.encode().decode("latin-1").translate(_ESCAPES)


def multipart(fields: Fields, files: Sequence[UploadFile]) -> tuple[str, str]:
    """The content type and body. No part can hold the boundary, which is a hash of them all."""
    boundary = hashlib.sha256(repr([*sorted(fields), *files]).encode()).hexdigest()[:32]
    parts = [(key, "", value) for key, value in fields]
    for file in files:
        name = _IN_FILE_NAME.sub(lambda match: quote(match[0]), file.name)  # as browsers do
        parts.append((file.field, f'; filename="{name}"\r\nContent-Type: {file.type}', file.content))
    body = "".join(
        f'--{boundary}\r\nContent-Disposition: form-data; name="{quote(key, safe="[] ")}"{more}\r\n\r\n{value}\r\n'
        for key, more, value in parts
    )
    return f"multipart/form-data; boundary={boundary}", f"{body}--{boundary}--\r\n"
