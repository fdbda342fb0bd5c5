"""Reading and writing the fields of a request that is being translated, and the errors for those that cannot be."""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.reading import read_json

T = TypeVar("T")
NULL = Raw(b"null")
TITLES = {"chat": "chat completions", "responses": "the Responses API", "anthropic": "Anthropic's Messages API"}


class Fields:
    """Raw fields on their way to an upstream of `api`. Whatever is not taken out stays in `rest`."""

    def __init__(self, fields: Json, api: str) -> None:
        self.rest: Json = {name: value for name, value in fields.items() if value != NULL}
        self._api = api

    def take(self, name: str, shape: Any) -> Any:
        raw = self.rest.pop(name, None)
        return None if raw is None else read_json(raw, shape, name)

    def drop(self, *names: str) -> None:
        """Leave out fields that are only hints: the answer means the same without them."""
        for name in names:
            self.rest.pop(name, None)

    def drop_default(self, name: str, default: float) -> None:
        """Leave out a field that has its default value, since some models refuse even that."""
        if name in self.rest and read_json(self.rest[name], float, name) == default:
            del self.rest[name]

    def refuse(self, name: str, *harmless: Any) -> None:
        if name in self.rest and self.take(name, Any) not in harmless:
            raise unsupported(name, self._api)

    def merge(self, name: str, **translated: Any) -> None:
        """Add translated values to an object. What the client put there itself wins."""
        if values := present(**translated):
            self.rest[name] = values | (self.take(name, Json) or {})


def unsupported(param: str, api: str, what: str = "", instead: str = "Leave it out") -> ApiError:
    what = what or f"'{param}'"
    message = f"This model is reached through {TITLES[api]}, where the gateway cannot honour {what}. {instead}."
    return ApiError(400, message, param=param, code="unsupported_parameter")


def invalid(place: str, cause: str) -> ApiError:
    return ApiError(400, f"'{place}' is not valid: {cause}.", param=place, code="invalid_value")


def shaped(value: Any, shape: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise invalid(place, str(error)) from None


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def count_in(counts: object, name: str) -> int:
    """A count from an upstream's usage, or 0 if it is missing or malformed."""
    return count if isinstance(counts, dict) and isinstance(count := counts.get(name), int) else 0


def arguments_text(arguments: object) -> str:
    """A call's arguments as JSON text. Some servers and clients send an object instead."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else msgspec.json.encode(arguments).decode()
