"""Reads a model's arguments and checks them. A refusal says all that the model has to change."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from gateway.catalog.schema import Flaw, Path, near_miss
from gateway.catalog.shape import Findings, Shape
from gateway.catalog.tool import Refused
from gateway.protocol.reading import BAD_JSON
from gateway.protocol.turns import Json

MAX_LENGTH = 4_000_000
MAX_DEPTH = 64
_MAX_PROBLEMS = 10
_MAX_EXAMINED = 1000  # values; the validator builds every error before it gives the first


class SchemaError(Exception):
    def __init__(self, flaw: Flaw) -> None:
        super().__init__(flaw[1])
        self.flaw = flaw


class Parameters:
    def __init__(self, schema: Json, strict: bool) -> None:
        try:
            self._validator = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)
        except ValueError as error:
            path = tuple(getattr(error, "instance_path", ()))
            cause = _explain(error) if isinstance(error, ValidationError) else error
            raise SchemaError((path, f"not a valid JSON Schema: {cause}")) from None
        self._shape = Shape([(schema, True)], schema, {})
        self._strict = strict

    def drop_bad_defaults(self) -> list[Flaw]:
        defaults = self._shape.defaults
        errors = self._validator.iter_errors(defaults) if defaults else ()
        causes = {str(error.instance_path[0]): _explain(error) for error in errors if error.instance_path}
        for name in causes:
            del defaults[name]
        return [(("properties", name, "default"), f"breaks its own schema: {why}") for name, why in causes.items()]

    def check(self, text: str) -> Json:
        """The arguments, with defaults filled in."""
        arguments = _parse(text)
        findings = Findings()
        self._shape.visit(arguments, (), self._strict, findings)
        valid = self._validator.is_valid(arguments)
        if findings.undeclared or not valid:
            undeclared = (_undeclared(*finding) for finding in findings.undeclared)
            problems = list(islice(chain(undeclared, () if valid else self._problems(arguments)), _MAX_PROBLEMS + 1))
            problems[_MAX_PROBLEMS:] = ["and more"] if len(problems) > _MAX_PROBLEMS else []
            raise Refused("invalid", "\n- ".join(["Invalid arguments. Fix these and call again:", *problems]))
        for target, defaults in findings.defaults:
            for name, default in defaults.items():
                target.setdefault(name, default)
        return arguments

    def _problems(self, arguments: Json) -> Iterator[str]:
        if sum(map(len, _levels(arguments))) <= _MAX_EXAMINED:
            for error in self._validator.iter_errors(arguments):
                yield from _describe(error)
            return
        try:
            self._validator.validate(arguments)
        except ValidationError as error:
            yield from _describe(error)


def _number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"the number {_brief(text, 20)} is out of range")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number  # 2.0 and 2 are one call


_decoder = msgspec.json.Decoder(float_hook=_number)


def _parse(text: str) -> Json:
    if len(text) > MAX_LENGTH:
        raise Refused("invalid", f"The arguments are over {MAX_LENGTH:,} characters long. Send less at a time.")
    too_deep = False
    try:
        value = _decoder.decode(text.strip() or "{}")
    except RecursionError:
        too_deep = True
    except BAD_JSON as error:
        advice = "Send one JSON object for each call" if "trailing char" in str(error) else "Send one JSON object"
        message = f"The arguments are not valid JSON ({_brief(str(error))}). {advice}. You sent: {_brief(text)}"
        raise Refused("invalid", message) from None
    if too_deep or (len(text) > 2 * MAX_DEPTH and any(islice(_levels(value), MAX_DEPTH + 1, None))):
        raise Refused("invalid", f"The arguments are nested more than {MAX_DEPTH} levels deep.")
    if not isinstance(value, dict):
        raise Refused("invalid", f"The arguments must be a JSON object of names and values. You sent: {_brief(text)}")
    return value


def _levels(value: Any) -> Iterator[list[Any]]:
    level = [value]
    while level:
        yield level
        inner = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        level = list(chain.from_iterable(inner))


def _brief(text: str, length: int = 200) -> str:
    text = text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
    return text.encode(errors="replace").decode()


def _place(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return _brief("".join(steps).removeprefix("."), 100) or "arguments"


def _listed(names: Iterable[object]) -> str:
    return _brief(", ".join(msgspec.json.encode(name).decode() for name in names), 600)


def _undeclared(path: Path, name: str, shape: Shape) -> str:
    known = f"The known ones are {_listed(shape.properties)}" if shape.properties else "There are none"
    return f"{_place((*path, name))}: unknown argument{near_miss(name, shape.properties)}. {known}."


def _describe(error: ValidationError) -> Iterator[str]:
    kind = error.kind
    if isinstance(kind, ValidationErrorKind.Required):
        yield f"{_place([*error.instance_path, kind.property])}: required, but missing"
    elif len(branches := _branches(error)) == 1:
        for inner in branches[0]:
            yield from _describe(inner)
    else:
        yield f"{_place(error.instance_path)}: {_explain(error)}"


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    """For a failed anyOf or oneOf, the errors of each choice; those of the value's own type if there are any."""
    kind = error.kind
    if not isinstance(kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        return []
    choices, path = kind.context, error.instance_path
    fitting = [errors for errors in choices if errors[0].kind.name != "type" or errors[0].instance_path != path]
    return fitting or choices


def _explain(error: ValidationError) -> str:
    kind = error.kind
    if isinstance(kind, ValidationErrorKind.Enum):
        words = [option for option in kind.options if isinstance(option, str)]
        hint = near_miss(error.instance, words) if isinstance(error.instance, str) else ""
        return f"{_brief(_listed([error.instance]), 80)} is not one of {_listed(kind.options)}{hint}"
    if branches := _branches(error):
        return _brief(", or ".join(_explain(errors[0]) for errors in branches[:4]), 800)
    return _brief(error.message) + ("; if you have no value, leave it out" if error.instance is None else "")
