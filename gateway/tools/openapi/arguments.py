"""Makes an operation's parameters and body into a tool's arguments, and says where each is sent."""

import re
from urllib.parse import quote

from gateway.core.messages import Json
from gateway.tools.openapi.body import BASE64, FILE_CONTENT, FILE_NAME, WHOLE_BODY, read_body
from gateway.tools.openapi.document import PLACEHOLDER, Document, Operation, Parameter
from gateway.tools.openapi.errors import Unusable
from gateway.tools.openapi.flattening import types
from gateway.tools.openapi.trimming import fit
from gateway.tools.openapi.wording import literal_url, sentences, unique

_FILTERS = {"spaceDelimited": "ssv", "tabDelimited": "tsv", "pipeDelimited": "pipes"}
_SPELLED = {"<=": "_at_most", ">=": "_at_least", "<": "_before", ">": "_after"}
_SECTIONS = {"query": "query", "header": "headers", "form": "form", "body": "body"}


class RequestDraft:
    """Collects an operation's path, query, headers and body as the importer places each parameter."""

    def __init__(self, document: Document, operation: Operation) -> None:
        body = read_body(document, operation)
        self.document = document
        self.operation = operation
        self.parameters = document.parameters(operation) + body.parameters
        self.sections = body.sections  # the tool's query, headers, files, and body or form
        self.notes = body.notes  # what a person should review
        self.extras = body.extras
        self._path: dict[str, str] = {}

    def place(self, parameter: Parameter, template: str) -> None:
        if parameter.place == "path":
            self._path[parameter.name] = template
        elif parameter.place == WHOLE_BODY:
            self.sections["body"] = template
        elif parameter.place in (FILE_CONTENT, FILE_NAME):
            self.sections["files"][parameter.name][parameter.place.removeprefix("file ")] = template
        elif parameter.place == "cookie":
            headers = self.sections.setdefault("headers", {})
            pair = f"{quote(parameter.name)}={template}"
            headers["Cookie"] = f"{headers['Cookie']}; {pair}" if "Cookie" in headers else pair
        elif parameter.place in _SECTIONS:
            self.sections.setdefault(_SECTIONS[parameter.place], {})[parameter.name] = template
        else:
            raise Unusable(f"the parameter {parameter.name} is in an unknown place, {parameter.place}")

    def line(self) -> str:
        """The method and the path. Its literal parts are encoded, so that none can be read as a template."""
        path = self.operation.path.partition("#")[0].replace("${", "%24{")
        parts = PLACEHOLDER.split("/" + path.removeprefix("/"))
        parts[::2] = map(literal_url, parts[::2])
        parts[1::2] = [self._path[name.strip("+")] for name in parts[1::2]]
        return f"{self.operation.method} {''.join(parts)}"

    def arguments(self) -> Json:
        """Place the parameters that remain, and return their schema."""
        properties: Json = {}
        definitions: Json = {}
        required = []
        arguments = fit(self.document, self.parameters)
        whole = [argument.parameter for argument in arguments if not argument.trimmed]
        if cut := [parameter.name for parameter in self.parameters if parameter not in whole]:
            self.notes.append(f"too large or binary, so outlined or left out: {', '.join(cut)}")
        for argument in arguments:
            parameter = argument.parameter
            schema = argument.schema if parameter.place in ("body", WHOLE_BODY) else _without_null(argument.schema)
            name = _argument_name(parameter, properties)
            template = _template(parameter, name, schema)
            if not parameter.name.isascii():  # the argument's name has lost its meaning
                schema["description"] = sentences(parameter.name, schema.get("description", ""))
            if parameter.place == FILE_NAME and not parameter.required:
                schema["default"] = "file.txt"
            if template != f"{{{parameter.name}}}" or not self._goes_unplaced(parameter):
                self.place(parameter, template)
            properties[name] = schema
            required += [name] if parameter.required else []
            definitions |= argument.definitions
        optional = {"required": required, "additionalProperties": self.extras, "$defs": definitions}
        return {"type": "object", "properties": properties} | {key: value for key, value in optional.items() if value}

    def _goes_unplaced(self, parameter: Parameter) -> bool:
        if self.operation.method in ("GET", "HEAD", "DELETE"):
            return parameter.place == "query" and not self.sections.keys() & {"body", "form"}
        return parameter.place in ("body", "form")


def _argument_name(parameter: Parameter, taken: Json) -> str:
    """A unique name for the argument, in the characters that providers accept."""
    name = re.sub("[<>]=?$", lambda sign: _SPELLED[sign[0]], parameter.name)
    name = re.sub("(?i)_?base64$", "", name) if parameter.style == BASE64 else name
    name += "_name" if parameter.place == FILE_NAME else ""
    name = re.sub(r"[^\w.-]+", " ", name, flags=re.ASCII).strip().replace(" ", "_") or "value"
    name = re.sub(r"^(caller|call)\.", r"\1_", name)
    return unique(f"{parameter.place.split()[-1]}_{name}" if name in taken else name, taken)


def _template(parameter: Parameter, name: str, schema: Json) -> str:
    kinds = {kind for option in (schema, *schema.get("anyOf", []), *schema.get("oneOf", [])) for kind in types(option)}
    nested = "object" in kinds or "object" in types(schema.get("items", {})) or "$ref" in schema
    style, in_pairs = parameter.style, parameter.place in ("query", "form")
    if style == BASE64:
        how = "base64"
    elif parameter.place in ("body", WHOLE_BODY):
        how = ""
    elif parameter.content:
        how = "json" if any(media.endswith("json") for media in parameter.content) else ""
    elif not nested and "array" not in kinds:
        how = ""
    elif style == "deepObject":
        how = "deep"
    elif parameter.place == "form" and nested and not style and parameter.explode is None:
        how = "json"
    elif in_pairs and (style in (None, "form") if parameter.explode is None else parameter.explode):
        how = "explode" if "object" in kinds else ""
    elif parameter.explode and (nested or style in ("label", "matrix")):
        raise Unusable(f"{parameter.name} is an exploded {style or 'simple'} value, which tool files cannot express")
    else:
        how = _FILTERS.get(style or "", "csv")
    prefix = {"label": ".", "matrix": f";{quote(parameter.name)}="}.get(style or "", "")
    name = f"+{name}" if parameter.slashes and parameter.place == "path" else name
    return f"{prefix}{{{name}|{how}}}" if how else f"{prefix}{{{name}}}"


def _without_null(schema: Json) -> Json:
    """The schema without null, for an argument outside a JSON body, which is left out instead."""
    kinds = [kind for kind in types(schema) if kind != "null"]
    schema = schema | ({"type": kinds[0] if len(kinds) == 1 else kinds} if kinds else {})
    nulls = {"enum": None, "anyOf": {"type": "null"}, "oneOf": {"type": "null"}}
    return schema | {key: [v for v in schema[key] if v != null] for key, null in nulls.items() if key in schema}
