"""The template language. A template builds data: what it inserts is never read as a template again."""

import base64
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.auth.principal import Principal
from gateway.core.messages import Json
from gateway.tools.tool import Refused

ABSENT: Any = object()
IDEMPOTENCY_KEY = "call.idempotency_key"
SEPARATORS = {"csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|"}
FIELD_FILTERS = ("explode", "deep")  # these shape the keys of a query or form, not a value
_FILTERS = (*SEPARATORS, "json", "base64", *FIELD_FILTERS)
_TOKEN = re.compile(r"\\\{|\{(\+?)([^{}|]+)(?:\|([^{}|]*))?\}")
_BOUND = re.compile(r"caller\.(key|team|user|attributes\..+|headers\..+|claims\..+)|call\.idempotency_key")


class TemplateContext(msgspec.Struct):
    arguments: Json
    caller: Principal | None  # None where no template needs one
    idempotency_key: str

    def bound(self, name: str) -> object:
        if name == IDEMPOTENCY_KEY:
            return self.idempotency_key
        source, _, item = name.removeprefix("caller.").partition(".")
        assert self.caller
        key = self.caller.key
        if source == "attributes":
            value = key.attributes.get(item)
        elif source == "claims":
            value = self.caller.person and self.caller.person.claim(item)
        elif source == "headers":
            value = self.caller.headers.get(item.lower())
        else:
            value = {"key": key.name, "team": key.team, "user": self.caller.user}[source]
        if value is None or value == "":
            raise Refused("denied", f"This tool needs {name}, which this request lacks. No argument can supply it.")
        return value


@dataclass(frozen=True, slots=True)
class Placeholder:
    name: str
    bound: bool  # it comes from the request, not from the model
    filter: str | None = None
    slashes: bool = False  # {+name}: in a path, its slashes are kept

    @property
    def header(self) -> str:
        """The client's header that it stands for, in lower case, or ""."""
        return self.name.partition("caller.headers.")[2].lower() if self.bound else ""

    def value(self, context: TemplateContext) -> Any:
        value = context.bound(self.name) if self.bound else context.arguments.get(self.name, ABSENT)
        if value is ABSENT:
            return value
        if self.filter == "json":
            return msgspec.json.encode(value).decode()
        if self.filter == "base64" and value is not None:
            return base64.b64encode(as_text(value).encode()).decode()
        if self.filter in SEPARATORS and value is not None:
            return joined(value, SEPARATORS[self.filter])
        return value

    def refuse(self, why: str) -> Refused:
        if self.bound:
            return Refused("denied", f"This request's {self.name} {why}. No argument can change that.")
        return Refused("invalid", f"The argument {self.name} {why}.")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def joined(value: object, separator: str) -> str:
    if isinstance(value, dict):
        value = [item for pair in value.items() for item in pair]
    return separator.join(map(as_text, value)) if isinstance(value, list) else as_text(value)


class Template:
    """One string, as literal text and placeholders. A mistake in a placeholder raises ValueError."""

    def __init__(self, source: str, declared: Container[str]) -> None:
        self.parts: list[str | Placeholder] = []
        end = 0
        for token in _TOKEN.finditer(source):
            part = "{" if token[2] is None else _placeholder(token, declared)
            if part:
                self.parts += filter(None, (source[end : token.start()], part))
                end = token.end()
        if source[end:]:
            self.parts.append(source[end:])
        self.placeholders = [part for part in self.parts if isinstance(part, Placeholder)]
        self.whole = self.placeholders[0] if self.placeholders and len(self.parts) == 1 else None

    def value(self, context: TemplateContext) -> Any:
        return self.whole.value(context) if self.whole else self.text(context, lambda _, value: as_text(value))

    def text(self, context: TemplateContext, write: Callable[[Placeholder, Any], str]) -> str:
        if not self.placeholders:
            return "".join(map(str, self.parts))
        return "".join([part if isinstance(part, str) else write(part, part.value(context)) for part in self.parts])


def _placeholder(token: re.Match[str], declared: Container[str]) -> Placeholder | None:
    slashes, name, filter = token.groups()
    bound = _BOUND.fullmatch(name) is not None
    if not bound and name not in declared:
        if name.startswith(("caller.", "call.")):
            known = "caller.key, caller.team, caller.user, caller.attributes.X, caller.headers.X, caller.claims.X"
            raise ValueError(f"{token[0]} is none of {known} or {IDEMPOTENCY_KEY}")
        return None
    if filter is not None and filter not in _FILTERS:
        raise ValueError(f"{token[0]} has an unknown filter; the filters are {', '.join(_FILTERS)}")
    return Placeholder(name, bound, filter, bool(slashes))


def render(node: Any, context: TemplateContext) -> Any:
    """Fill in data that holds Templates. What is absent is left out, with any container that this empties."""
    if isinstance(node, Template):
        return node.value(context)
    if node and isinstance(node, dict):
        return {key: value for key, item in node.items() if (value := render(item, context)) is not ABSENT} or ABSENT
    if node and isinstance(node, list):
        return [value for item in node if (value := render(item, context)) is not ABSENT] or ABSENT
    return node
