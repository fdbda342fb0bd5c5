"""Error messages for the config's files. No message quotes a value, since any value may be a secret."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic_core import ErrorDetails

from gateway.config.model import Model
from gateway.config.yaml import Place

_LISTED = 24
_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "list": "a list, such as [a, b]",
    "dict": "a mapping of `name: value` pairs",
    "model": "a mapping of `name: value` pairs",
}


@dataclass(frozen=True)
class Problem:
    """Something wrong in a file."""

    file: Path
    line: int
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.field + ': ' if self.field else ''}{self.message}"


def nearest(wrong: str, known: Iterable[str]) -> str | None:
    """The known name that `wrong` was probably meant to be."""
    return _nearest(wrong[:80].casefold(), tuple(known))


@lru_cache(maxsize=32)  # the search is slow, and renaming one tool makes the same name wrong in many places
def _nearest(wrong: str, known: tuple[str, ...]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    close = get_close_matches(wrong, by_folded, n=1)
    return by_folded[close[0]] if close else None


def choices(wrong: str, allowed: Collection[str]) -> str:
    """A message that lists the allowed names, and suggests the one closest to `wrong`."""
    near = nearest(wrong, allowed)
    listed = ", ".join(list(allowed)[:_LISTED]) + (", ..." if len(allowed) > _LISTED else "")
    return (f"Did you mean '{near}'? " if near else "") + f"Allowed: {listed or 'none is defined'}"


def explain(error: ErrorDetails, root: type[Model]) -> str:
    kind, path, context = error["type"], error["loc"], error.get("ctx", {})
    if kind == "extra_forbidden":
        return f"unknown field. {choices(str(path[-1]), _written_names(_model_at(root, path[:-1])))}"
    if kind == "missing":
        return f"missing. {_model_at(root, path[:-1]).model_fields[str(path[-1])].description}"
    if kind == "literal_error":
        return f"not a known choice. {choices(str(error['input']), context['expected'].split(chr(39))[1::2])}"
    if kind == "value_error":
        return ("the name " if path[-1:] == ("[key]",) else "") + str(context["error"])
    if kind == "too_short":
        return "must not be empty"
    if kind == "string_type" and isinstance(error["input"], dict | list):
        return 'must be text; put a value that starts with { or [, or holds ": ", in quotes'
    expected = _EXPECTED.get(kind.partition("_")[0])
    return f"must be {expected}" if expected else error["msg"].replace("Input should", "must")


def _written_names(model: type[Model]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_at(model: type[Model], path: Place) -> type[Model]:
    steps = iter(step for step in path if not isinstance(step, int))  # an index leads to no other model
    for step in steps:
        annotation: Any = model.model_fields[str(step)].annotation
        if get_origin(annotation) is dict:
            next(steps)
        model = next(_models_in(annotation))
    return model


def _models_in(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)
