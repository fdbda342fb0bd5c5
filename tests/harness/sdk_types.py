"""Checks JSON against the official SDKs' types."""

import collections.abc
import types
import typing
from functools import cache

import pydantic
from typing_extensions import get_type_hints, is_typeddict


@cache
def _fields(shape):
    marked = get_type_hints(shape, include_extras=True)
    required = {name for name, hint in marked.items() if typing.get_origin(hint) is typing.Required}
    return get_type_hints(shape), required


def request_faults(value, shape, path="$"):
    """How a value departs from a request type. Pydantic would pass unknown keys, and never look into an Iterable."""
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if origin in (typing.Union, types.UnionType):
        return min((request_faults(value, member, path) for member in arguments), key=len)
    if origin is typing.Literal:
        fits = any(value == allowed and type(value) is type(allowed) for allowed in arguments)
    elif is_typeddict(shape) and isinstance(value, dict):
        hints, required = _fields(shape)
        faults = [f"{path}.{name} is missing" for name in required - value.keys()]
        faults += [f"{path}.{name} is unknown" for name in value.keys() - hints.keys()]
        for name in value.keys() & hints.keys():
            faults += request_faults(value[name], hints[name], f"{path}.{name}")
        return faults
    elif origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        return [fault for key in value for fault in request_faults(value[key], arguments[1], f"{path}.{key}")]
    elif origin not in (None, dict) and isinstance(value, list):
        return [fault for at, item in enumerate(value) for fault in request_faults(item, arguments[0], f"{path}[{at}]")]
    else:
        plain = {float: (int, float), str: (str,), int: (int,), bool: (bool,), type(None): (type(None),)}
        fits = shape in (object, typing.Any) or type(value) in plain.get(shape, ())
    return [] if fits else [f"{path} cannot be {value!r:.60}"]


@cache
def _adapter(shape):
    return pydantic.TypeAdapter(shape)


def checked_reply(value, shape):
    _adapter(shape).validate_python(value)
    return value
