"""Makes tools' names and descriptions from an API description's words, and spots a GET that writes."""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container
from urllib.parse import quote

from gateway.tools.openapi.document import PLACEHOLDER, Document, Operation

MAX_NAME = 64
_WORD = re.compile(r"[A-Z]+s?\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+")
_LINK = re.compile(r"!?\[([^\[\]]*)\]\([^()]*\)")
_INLINE_MARKUP = re.compile(r"</?(?:a|b|code|em|i|img|span|strong)(?:\s[^<>]*)?/?>|\*\*", re.I)
_BLOCK_MARKUP = re.compile(r"</?(?:br|div|h\d|li|ol|p|pre|table|td|th|tr|ul)(?:\s[^<>]*)?/?>", re.I)
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?= )|[。！？]")
_READS = re.compile(r"(get|list|retrieve|return|fetch|read|search|find|show|check|look|view|count|download)(e?s)?")
_WRITES = re.compile(
    r"(add|allow|approve|archive|assign|buy|cancel|charge|clear|close|confirm|create|(de|re)?activate|delete|destroy"
    r"|disable|enable|exchange|execute|invite|join|kick|leave|logout|mark|move|open|pay|post|(un)?publish|purge|push"
    r"|refund|reject|remove|rename|reset|restart|revoke|send|set|share|start|stop|submit|(un)?subscribe|toggle|trigger"
    r"|(un)?install|update|upload)s?"
)
_WRITING_SCOPE = re.compile(r"\b(write|execute)\b")


def words(name: str) -> list[str]:
    """The ASCII words of a name in any case style, in lower case."""
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return [word.lower() for word in _WORD.findall(unaccented)]


def snake(name: str) -> str:
    return "_".join(words(name))


def unique(name: str, taken: Container[str]) -> str:
    candidate, number = name[:MAX_NAME], 1
    while candidate in taken:
        number += 1
        candidate = f"{name[: MAX_NAME - len(str(number)) - 1]}_{number}"
    return candidate


def plain(text: object, limit: int) -> str:
    """One line without markup, cut to `limit` at the end of a sentence where there is one."""
    unlinked = _LINK.sub(r"\1", str(text or "")[: limit * 20])
    unmarked = html.unescape(_BLOCK_MARKUP.sub(" ", _INLINE_MARKUP.sub("", unlinked)))
    line = "".join(filter(str.isprintable, " ".join(unmarked.split())))
    if len(line) <= limit:
        return line
    ends = [end.end() for end in _SENTENCE_END.finditer(line, 0, limit + 1)]
    return line[: ends[-1]] if ends else line[:limit].rsplit(" ", 1)[0] + "…"


def literal_url(text: str) -> str:
    """Encode all that a tool file would expand, and all that a URL may not hold."""
    return quote(text, safe="/%:@!$&'()*+,;=?[]")


def sentences(*parts: str) -> str:
    return " ".join(part + "." if part[-1].isalnum() or part[-1] in "`)" else part for part in parts if part)


def action(operation: Operation) -> list[str]:
    """The words that name an operation."""
    # FastAPI adds the path and the method to the function's name.
    suffix = re.sub(r"\W", "_", operation.path) + "_" + operation.method.lower()
    if named := words(operation.text("operationId").removesuffix(suffix)):
        return named
    last = PLACEHOLDER.findall(operation.path.rstrip("/").rpartition("/")[2])
    return words(" ".join([operation.method, PLACEHOLDER.sub(" ", operation.path), *(f"by {name}" for name in last)]))


def name_operations(operations: list[Operation], service: str) -> dict[str, Operation]:
    """Names the tools. Each name starts with the service's, so it is unique and one pattern grants them all.

    Operations that would share a name add the words in which their paths differ.
    """
    counts = Counter(tuple(action(operation)) for operation in operations)
    path_words: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for operation in operations:
        path_words[tuple(action(operation))].update(set(words(PLACEHOLDER.sub(" ", operation.path))))
    named: dict[str, Operation] = {}
    for operation in operations:
        own = action(operation)
        path = words(PLACEHOLDER.sub(" ", operation.path))
        distinct = [word for word in path if word not in own and path_words[tuple(own)][word] < counts[tuple(own)]]
        name = "_".join(own + distinct).removeprefix(f"{service}_")
        named[unique(f"{service}_{name}", named)] = operation
    return named


def describe(operation: Operation) -> str:
    summary, detail = plain(operation.text("summary"), 300), plain(operation.text("description"), 600)
    if summary.rstrip(".") in detail:
        summary = ""
    elif detail.rstrip(".") in summary:
        detail = ""
    if not summary and not detail:
        summary = " ".join(action(operation)).capitalize()
        detail = plain(operation.item.get("description") or operation.item.get("summary"), 600)
    return sentences("Deprecated" if operation.raw.get("deprecated") else "", summary, detail)


def writes_despite_method(document: Document, operation: Operation) -> bool:
    """Whether a GET sounds like a write. It is then treated as one, since reads are retried."""
    if operation.method != "GET":
        return False
    said = words(operation.text("summary") or operation.text("description")[:80])[:1]
    named = action(operation)[:1] if operation.text("operationId") else []
    # In a path, a plural is a collection: /refunds lists them, and /refund makes one.
    last = words(re.split(r"[/.:]", PLACEHOLDER.sub("_", operation.path).rstrip("/"))[-1])[:1]
    if any(_READS.fullmatch(word) for word in said):
        return False
    if any(_WRITES.fullmatch(word) for word in said + [word for word in named + last if not word.endswith("s")]):
        return True
    scopes = [scope for way in document.security(operation) for scopes in way.values() for scope in scopes or []]
    return bool(scopes) and all(map(_WRITING_SCOPE.search, scopes)) and not any(map(_READS.fullmatch, named + last))
