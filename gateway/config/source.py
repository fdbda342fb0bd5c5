"""Parses and validates one YAML file, and collects its problems with their lines."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config import credentials
from gateway.config.model import Model
from gateway.config.problem import Problem, explain
from gateway.config.variables import Unfilled, Variables, written_out
from gateway.config.yaml import Node, Place, Step, YamlDocument, YamlError

_M = TypeVar("_M", bound=Model)

_TEMPLATES = ("base_url", "request", "headers", "query", "body", "form")  # fields in which {name} is a template
# The fields that a model sees.
_SHOWN = ("description", "parameters", "examples", "cases", "instructions", "system", "options")
_JSON_DATA = {"arguments", "replies", "options"}  # within examples and eval files
_OTHER_SYNTAX = re.compile(r"(Bearer )?(\$|os\.environ/|env\.)[A-Z][A-Z0-9_]{2,}")  # a shell's, LiteLLM's, Bifrost's
# Tried in turn where a variable has no value, until one suits the field, so that the rest can still be checked.
_STAND_INS = ("https://unset.invalid", "1s", "1/s", "1", "1KB", "redis://unset.invalid", "0" * 64, None)


@dataclass
class Source:
    file: Path
    root: Node = field(default_factory=lambda: Node(None, 1))
    problems: list[Problem] = field(default_factory=list)
    faults: set[Place] = field(default_factory=set)  # the places that have a problem
    _unset: dict[Place, list[str | None]] = field(default_factory=dict)  # unfilled variables, with the stand-ins to try
    _doubted: set[Place] = field(default_factory=set)  # faulty and unset places, and their parents

    def problem(self, path: Place, message: str) -> Problem:
        if path and isinstance(path[-1], int) and not isinstance(self.root.find(path[:-1]).value, list):
            path = path[:-1]  # one value, written in place of a list
        # In {api_key:sk-1}, with no space after the colon, YAML makes the secret a part of the name: cut it off.
        name = ".".join(re.sub(r"^([\w-]*(?:key|secret|token|ion)[:=]).+", r"\1...", str(step)) for step in path)
        return Problem(self._shown_path, self.root.find(path).line, name, message)

    @property
    def _shown_path(self) -> Path:
        path = self.file
        with suppress(ValueError, OSError):  # it is elsewhere, or a deploy has deleted the working directory
            path = path.relative_to(Path.cwd())
        return Path(bytes(path).decode(errors="replace"))  # metrics and JSON take only valid Unicode

    def among(self, problems: list[Problem]) -> list[Problem]:
        """The problems that are in this file."""
        return [problem for problem in problems if problem.file == self._shown_path]

    def report(self, path: Place, message: str) -> None:
        self.problems.append(self.problem(path, message))
        self.faults.add(path)
        self._doubt(path)

    def where(self, path: Place) -> str:
        problem = self.problem(path, "")
        return f"{problem.file}:{problem.line}"

    def _doubt(self, path: Place) -> None:
        self._doubted.update(path[:length] for length in range(1, len(path) + 1))

    def is_known(self, path: Place) -> bool:
        """Whether the value at `path` is the user's own: not a stand-in for a variable, nor left out as invalid."""
        return path not in self._doubted and path[:-1] not in self.faults and self._unset_above(path) is None

    def _unset_above(self, path: Place) -> Place | None:
        return next((path[:end] for end in range(1, len(path) + 1) if path[:end] in self._unset), None)

    def is_blank(self, path: Place) -> bool:
        """Whether the field is there with nothing after it, as when all of a list has been commented out."""
        parent = self.root.find(path[:-1]).children or {}
        return path[-1] in parent and parent[path[-1]].value is None and not parent[path[-1]].text

    def names(self, section: str) -> list[str]:
        """The keys of a section, whether or not their values are valid."""
        value = self.root.value.get(section) if isinstance(self.root.value, dict) else None
        return list(value) if isinstance(value, dict) else []

    def read(self, variables: Variables, start: str) -> dict[str, Any] | None:
        """The file's data with variables filled in, or None if it has none. `start` is its first field."""
        try:
            document = YamlDocument(variables.files.read(self.file))
        except OSError as error:
            self.report((), f"cannot be read: {error.strerror}")
            return None
        except YamlError as error:
            self._report_yaml(error)
            return None
        for duplicate in document.duplicates:
            self._report_yaml(duplicate)
        self.root = document.root
        if not isinstance(self.root.value, dict):
            found = "is empty" if self.root.value is None else "is not a mapping"
            self.report((), f"the file {found}; it should start with `{start}:`")
            return None
        if {"openapi", "swagger"} & self.root.value.keys():
            self.report((), "this is an OpenAPI description; `toolway import` makes a tool file of it")
            return None
        fields = {name: node for name, node in (self.root.children or {}).items() if not str(name).startswith("x-")}
        return {str(name): self._fill(node, (name,), variables) for name, node in fields.items()}

    def _report_yaml(self, error: YamlError) -> None:
        self.problems.append(Problem(self._shown_path, error.line, "", error.message))

    def _fill(self, node: Node, path: Place, variables: Variables) -> Any:
        section, *inside = path[2:] if path[0] in ("tools", "agents") and len(path) > 2 else path
        value = node.value
        if node.children is not None:
            if section == "body" or (section in _TEMPLATES and inside):
                self._refuse_bare_template(node, path)
            filled = {step: self._fill(child, (*path, step), variables) for step, child in node.children.items()}
            return filled if isinstance(value, dict) else list(filled.values())
        if isinstance(value, str):
            return self._fill_text(value, path, section, variables)
        if type(value) in (int, float) and section != "parameters":
            if section in _SHOWN:
                return value if _JSON_DATA & {section, *inside} or json.dumps(value) == node.text else node.text
            variables.secrets.update(credentials.in_value(node.text, path))
            if section != "body" and json.dumps(value) != node.text:
                return node.text  # version 1.10 and account 007 stay as written; a field of numbers still reads them
        return value

    def _fill_text(self, text: str, path: Place, section: Step, variables: Variables) -> str:
        variables.secrets.update(credentials.in_literal(written_out(text), path))
        if _OTHER_SYNTAX.fullmatch(text) and credentials.in_value(text, path):
            self.report(path, "a variable is written ${NAME}")  # or the text itself would be the secret
        if "${" in text:
            try:
                template = section in _TEMPLATES or path == ("mcp", "url")
                text = variables.fill(text, self.file.parent, path, template=template, shown=section in _SHOWN)
            except Unfilled as unfilled:
                self._unset[path] = list(_STAND_INS)
                self._doubt(path)
                for message in unfilled.messages:
                    self.report(path, message)
                return unfilled.stand_in
        if section not in _SHOWN:
            variables.secrets.update(credentials.in_value(text, path))
        return text

    def _refuse_bare_template(self, node: Node, path: Place) -> None:
        only, *others = (node.children or {}).values() or [node]
        if isinstance(node.value, dict) and not others and only.value is None and not only.text:
            self.report(path, 'YAML reads {name} as a mapping; write "{name}" in quotes for a template')

    def validate(self, model: type[_M], data: dict[str, Any]) -> _M | None:
        """Validates `data`. Invalid values are reported and removed, until the rest is valid."""
        left_out: list[Place] = []
        while True:
            try:
                return model.model_validate(data, context=self.file.parent)
            except ValidationError as invalid:
                errors = invalid.errors(include_url=False)
            if self._try_stand_ins(data, errors):
                continue
            if not left_out:  # later errors are due only to what was left out
                self._explain(errors, model)
            gaps = [_place(error)[:-1] if error["type"] == "missing" else _place(error) for error in errors]
            if not all(gaps) or gaps == left_out:
                return None
            for gap in (left_out := gaps):
                _replace(data, gap, None)

    def _try_stand_ins(self, data: dict[str, Any], errors: list[ErrorDetails]) -> bool:
        places = {self._unset_above(error["loc"]) for error in errors if error["type"] != "extra_forbidden"}
        untried = [place for place in places if place and self._unset[place]]
        for place in untried:
            _replace(data, place, self._unset[place].pop(0))
        return bool(untried)

    def _explain(self, errors: list[ErrorDetails], model: type[Model]) -> None:
        earlier = self.faults.copy()
        for error in errors:
            path = _place(error)
            if error["type"] == "extra_forbidden" or not (path in earlier or self._unset_above(path)):
                self.report(path, explain(error, model))


def _place(error: ErrorDetails) -> Place:
    path = error["loc"]
    return path[:-1] if path[-1:] == ("[key]",) and error["type"] == "value_error" else path


def _replace(data: Any, path: Place, value: str | None) -> None:
    """Set what `path` leads to, or for None remove it. Inside a list or a short form, all of that is replaced."""
    while len(path) > 1 and isinstance(path[1], str) and isinstance(data.get(path[0]), dict):
        data, path = data[path[0]], path[1:]
    if value is None:
        data.pop(path[0], None)
    elif isinstance(data.get(path[0]), list) and len(path) == 2:
        data[path[0]][path[1]] = value
    elif path[0] in data:
        data[path[0]] = value
