"""Chooses the media type of an operation's body, and makes its content into parameters."""

import re
from dataclasses import dataclass, field
from typing import Any

from gateway.core.messages import Json
from gateway.tools.openapi.document import FORM, JSON, MULTIPART, Document, Operation, Parameter
from gateway.tools.openapi.errors import Unusable, optional
from gateway.tools.openapi.flattening import branches, fields, flatten, is_file, types
from gateway.tools.openapi.wording import snake, words
from gateway.tools.schema import json_type

WHOLE_BODY = "whole body"
FILE_CONTENT = "file content"
FILE_NAME = "file name"
BASE64 = "base64"  # the style of a field that the model writes as plain text

_JSON_PATCH = "application/json-patch+json"
_MERGE_PATCH = "application/merge-patch+json"
_STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# A plain merge patch replaces a list whole: setting one container's image would drop its ports, and the others.
_PREFERRED = (JSON, _STRATEGIC_PATCH, _MERGE_PATCH)
_PATCH_HINTS = {
    _STRATEGIC_PATCH: "Only the fields to change. Null removes one. Most lists of objects are merged by name.",
    _MERGE_PATCH: "Only the fields to change. Null removes one. A list is replaced whole.",
}
_PATCH_STEP = {
    "properties": {
        "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
        "path": {"type": "string", "description": "A JSON Pointer, such as /tags/0."},
        "from": {"type": "string"},
        "value": {},
    },
    "required": ["op", "path"],
}
_TEXT_MEDIA = re.compile(r"^text/|\*/\*|xml|yaml|json|octet-stream")
_NOT_TEXT = {"image", "photo", "picture", "avatar", "logo", "icon", "audio", "video", "zip", "tarball", "pdf"}
_CONTENT = re.compile(r"(file_)?(contents?|text|body)(_base64)?")
_ALWAYS_BASE64 = re.compile(r"(?!.*\b(may|can|if|or|when|unless|not)\b).*base-?64", re.I | re.S)


@dataclass
class RequestBody:
    parameters: list[Parameter] = field(default_factory=list)
    sections: Json = field(default_factory=dict)  # the tool's headers, files, and body or form, before any is placed
    extras: bool = False  # whether it takes fields that it does not list
    notes: list[str] = field(default_factory=list)


def read_body(document: Document, operation: Operation) -> RequestBody:
    described, body = document.body(operation), RequestBody()
    if not (content := described.get("content")):
        return body
    offered = min(content, key=_preference)
    media, details = _media_type(offered), content[offered] or {}
    if media not in (JSON, FORM):
        body.sections["headers"] = {"Content-Type": media}
    place = "form" if media in (FORM, MULTIPART) else "body"
    raw, description = details.get("schema", {}), described.get("description")
    with optional():
        if forgotten := _forgotten_fields(document, details):
            raw = {"allOf": [raw, forgotten]}
            body.notes.append("its examples send fields that its schema lacks; they are marked Undocumented")
    source = flatten(document, raw)
    if place == "body" and not media.endswith("json"):
        if not _TEXT_MEDIA.search(media):
            raise Unusable(f"its body is {media}, which a model cannot write")
        raw = {"type": "string", "description": f"The request's body, as text. It is sent as {media}."}
        if source.get("properties"):
            raw["description"] += f" Its fields are {', '.join(source['properties'])}."
            body.notes.append(f"the model writes its {media} by hand, and nothing checks it")
    elif media == _JSON_PATCH and "array" not in types(source) and not source.get("properties"):
        raw, description = {"type": "array", "items": _PATCH_STEP}, "A JSON Patch."
    elif not source.keys() & {"oneOf", "anyOf"} and (source.get("properties") or place == "form"):
        body.sections[place] = {}
        body.extras = source.get("additionalProperties", not source.get("properties")) is not False
        _add_fields(document, body, source, place, details.get("encoding") or {})
        return body
    elif place == "form":
        body.sections[place] = {}
        body.parameters = [Parameter("fields", place, raw, description, True, style="form", explode=True)]
        return body
    required = bool(described.get("required")) or media in _PATCH_HINTS
    body.parameters = [Parameter("body", WHOLE_BODY, raw, _PATCH_HINTS.get(media, description), required)]
    return body


def _add_fields(document: Document, body: RequestBody, source: Json, place: str, encodings: Json) -> None:
    binary = []
    for name, raw, needed in fields(document, source):
        schema, encoding = flatten(document, raw), encodings.get(name) or {}
        if place == "form" and any(
            is_file(flatten(document, one.get("items", one))) for one in branches(document, raw)
        ):
            media = str(encoding.get("contentType", "*/*"))
            if _TEXT_MEDIA.search(media) and not _NOT_TEXT.intersection(words(name)):
                _add_file(body, name, needed, media)
            elif needed:
                raise Unusable(f"it needs a file that a model cannot write, {name}")
            else:
                binary.append(name)
        elif _is_encoded_text(name, schema) and "encoding" not in source["properties"]:
            text = "The content as plain text. Do not encode it: that is done for you."
            body.parameters.append(Parameter(name, place, {"type": "string"}, text, needed, style=BASE64))
        else:
            style, explode = encoding.get("style"), encoding.get("explode")
            body.parameters.append(Parameter(name, place, raw, None, needed, style=style, explode=explode))
    if binary and not body.parameters:
        raise Unusable(f"it needs a file that a model cannot write, {binary[0]}")
    if binary:
        body.notes.append(f"optional files that a model cannot write are left out: {', '.join(binary)}")


def _add_file(body: RequestBody, name: str, needed: bool, media: str) -> None:
    one_type = re.fullmatch(r"[\w.+-]+/[\w.+-]+", media)
    body.sections.setdefault("files", {})[name] = {"type": media} if one_type else {}
    text = {"type": "string"}
    body.parameters += [
        Parameter(name, FILE_CONTENT, text, "The content of the file to upload, as plain text.", needed),
        Parameter(name, FILE_NAME, text, "The name of the file, with its extension.", needed),
    ]


def _is_encoded_text(name: str, schema: Json) -> bool:
    """Whether a field is text in base64. The gateway encodes it, since models make mistakes in base64."""
    description = str(schema.get("description"))
    declared = schema.get("format") == "byte" or schema.get("contentEncoding") == "base64"
    is_text = _CONTENT.fullmatch(snake(name)) and not _NOT_TEXT.intersection(words(description))
    return bool(is_text and "string" in types(schema) and (declared or _ALWAYS_BASE64.match(description)))


def _media_type(offered: str) -> str:
    media = offered.partition(";")[0].strip().lower()
    return media if re.fullmatch(r"[\w.+-]+/[\w.+-]+", media) else JSON  # a wildcard takes JSON too


def _preference(offered: str) -> list[bool]:
    media = _media_type(offered)
    fits = [*(media == best for best in _PREFERRED), media.endswith("json"), media == FORM, media == MULTIPART]
    return [not fit for fit in (*fits, bool(_TEXT_MEDIA.search(media)))]


def _forgotten_fields(document: Document, content: Json) -> Json:
    """A schema of the fields that a body's own examples send and its schema lacks, which would else be refused."""
    raw = content.get("schema")
    named = content.get("examples")
    holders = [document.resolve(example) for example in named.values()] if isinstance(named, dict) else []
    examples = [holder.get("value") for holder in holders]
    examples += [content.get("example"), flatten(document, raw).get("example")]
    return _missing(document, [raw], examples)


def _missing(document: Document, schemas: list[Any], values: list[Any]) -> Json:
    objects = [value for value in values if isinstance(value, dict)]
    items = [item for value in values if isinstance(value, list) for item in value]
    if not objects and not items:
        return {}
    parts = [part for raw in schemas for part in branches(document, raw)]
    if inner := _missing(document, [part["items"] for part in parts if "items" in part], items):
        return {"items": inner}
    listings = [part["properties"] for part in parts if part.get("properties")]
    only_listed = listings and not any("additionalProperties" in part for part in parts)
    properties = {}
    for name in dict.fromkeys(name for value in objects for name in value):
        given = [value[name] for value in objects if name in value]
        if declared := [listing[name] for listing in listings if name in listing]:
            if inner := _missing(document, declared, given):
                properties[name] = inner
        elif only_listed:
            kinds = sorted(set(map(json_type, given)))
            properties[name] = {"type": kinds, "description": "Undocumented: only an example shows it."}
    return {"properties": properties} if properties else {}
