"""YAML 1.2 as JSON-like data, with the line of every key.

It is built from libyaml's events, which is several times quicker than PyYAML's loader and lets us limit the depth.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import yaml

from gateway.core.reading import BAD_JSON

MAX_DEPTH = 100
MAX_ALIASED = 500_000  # values that aliases may add to a file

Step = str | int
Place = tuple[Step, ...]  # the names and indexes that lead to a value

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,400})|(?P<based>0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400})"
    r"|[-+]?(?:\.[0-9]+|[0-9]{1,300}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?"
)
_FENCE = re.compile(rb"(?:\A(?:\xef\xbb\xbf)?\s*|^)(?:```|~~~)", re.MULTILINE)
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}


class YamlError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line = line
        self.message = message


@dataclass(slots=True)
class Node:
    value: Any
    line: int  # that of its key, where it has one
    text: str = ""  # a scalar as it was written
    children: dict[Step, "Node"] | None = None
    size: int = 1  # with aliases expanded
    height: int = 0

    def find(self, path: Sequence[Step]) -> "Node":
        """What `path` leads to, or as much of the path as exists."""
        node = self
        for step in path:
            if not node.children or step not in node.children:
                break
            node = node.children[step]
        return node


class YamlDocument:
    """Raises YamlError. Keys are always text, as in JSON."""

    def __init__(self, content: bytes) -> None:
        self.duplicates: list[YamlError] = []
        self._events = yaml.parse(content, yaml.CBaseLoader)
        self._anchors: dict[str, Node] = {}
        self._aliased = 0
        try:
            documents = [node for node in self._nodes(0) if node.value is not None]
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, content) from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise YamlError(line, f"{error.reason}; save the file as plain text in UTF-8") from None
        if len(documents) > 1:
            raise YamlError(documents[1].line, "a second document starts here; a file holds only one")
        self.root = documents[0] if documents else Node(None, 1)

    def _nodes(self, depth: int) -> Iterator[Node]:
        """The nodes up to the end of the collection that is being read."""
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            if isinstance(event, yaml.AliasEvent):
                yield self._alias(event, depth)
            elif isinstance(event, yaml.NodeEvent):
                node = self._node(event, depth)
                if event.anchor:
                    self._anchors[event.anchor] = node
                yield node

    def _node(self, event: Any, depth: int) -> Node:
        line, tag = event.start_mark.line + 1, event.tag
        if tag and tag not in _TAGS:
            raise YamlError(line, "tags are not supported; put a value that starts with ! in quotes")
        if isinstance(event, yaml.ScalarEvent):
            text, is_plain = event.value, not tag.endswith(":str") if tag else event.implicit[0]
            return Node(_resolve(text) if is_plain else text, line, text, size=1 + len(text) // 64)
        _check_depth(depth + 1, line)
        nodes = list(self._nodes(depth + 1))
        size, height = 1 + sum(node.size for node in nodes), 1 + max((node.height for node in nodes), default=0)
        if isinstance(event, yaml.SequenceStartEvent):
            return Node([node.value for node in nodes], line, "", dict(enumerate(nodes)), size, height)
        members = self._members(nodes[::2], nodes[1::2])
        return Node({name: node.value for name, node in members.items()}, line, "", members, size, height)

    def _members(self, keys: list[Node], values: list[Node]) -> dict[Step, Node]:
        members: dict[Step, Node] = {}
        merged: list[Node] = []
        for key, node in zip(keys, values, strict=True):
            if key.children is not None:
                raise YamlError(key.line, "a key must be text; put a value that starts with { or [ in quotes")
            if key.text == "<<":
                merged += node.children.values() if node.children and isinstance(node.value, list) else [node]
            elif (first := members.setdefault(key.text, node)) is node:
                node.line = key.line
            else:
                self.duplicates.append(YamlError(key.line, f"'{key.text}' is already set on line {first.line}"))
        for mapping in merged:
            if not isinstance(mapping.value, dict):
                raise YamlError(mapping.line, "<< takes a mapping or a list of mappings")
            members |= {name: node for name, node in (mapping.children or {}).items() if name not in members}
        return members

    def _alias(self, event: Any, depth: int) -> Node:
        node, line = self._anchors.get(event.anchor), event.start_mark.line + 1
        if node is None:
            raise YamlError(line, "this alias follows no whole anchor; put a value that starts with * in quotes")
        _check_depth(depth + node.height, line)
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            raise YamlError(line, f"aliases expand to more than {MAX_ALIASED:,} values")
        return replace(node, line=line)


def _check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise YamlError(line, f"values are nested more than {MAX_DEPTH} deep")


def parse(content: bytes) -> Any:
    """YAML or JSON as plain data, in which aliases share one object. Raises YamlError."""
    with suppress(*BAD_JSON):
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"))
    return YamlDocument(content).root.value


def _resolve(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    return int(text) if number["decimal"] else int(text, 0) if number["based"] else float(text)


def _syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> YamlError:
    # The library's own message quotes the line, which may hold a secret.
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        message += f", {error.context} that starts on line {error.context_mark.line + 1}"
    text = b"".join(content.splitlines()[line - 1 : line])
    # The parser may stumble only after the fence. An indented one further down may be a part of a description.
    if fence := _FENCE.search(content):
        line = content.count(b"\n", 0, fence.end()) + 1
        message = "not valid YAML: remove the Markdown fence, and any text outside it"
    elif text.lstrip(b" ").startswith(b"\t"):
        message += "; indent with spaces, not tabs"
    elif "\xa0".encode() in b"".join(content.splitlines()[max(line - 2, 0) : line]):
        message += "; replace the no-break spaces on this line or the one before with plain ones"
    elif b"{" in text or text.count(b": ") > 1:
        message += '; put a value that holds braces or ": " in quotes'
    return YamlError(line, message)
