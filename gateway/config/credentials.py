"""Which values in a file are secrets. Masking a harmless one would garble results, so names and shapes decide."""

import re
from urllib.parse import unquote

from gateway.config.yaml import Step

_CREDENTIAL = re.compile(
    r"(authorization|auth|token|secrets?|passw(or)?d|pwd|passphrase|credentials?|cookie|signature|(?<![a-z])(pass|pat|sig)"
    r"|(api|app|access|auth|license|private|secret|subscription)[-_]?key)([-_]?(\d+|old|new|next))?$",
    re.IGNORECASE,
)
_PUBLIC = re.compile(r"(agent|domain|email|host|model|name|region|type|version|zone)$", re.IGNORECASE)
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token|Bot|Api-?Key|Key|OAuth|SSWS) +", re.IGNORECASE)
_TEMPLATE = re.compile(r"(?<!\\)\{[+\w][\w.|-]*\}")
_URL = re.compile(r"[a-z][a-z0-9+]*://(?:(?P<user>[^/:@]*)(?::(?P<password>[^/]*))?@)?[^/?]*(?P<rest>.*)", re.DOTALL)
_RANDOM = re.compile(r"(?=[\w%-]*\d)(?=[\w%-]*[A-Z]|[0-9a-f-]{32})[\w%-]{24,}")
_SENT = {"request", "headers", "query", "body", "form", "env", "command"}
_WORDS = {"true", "false", "none", "null", "basic", "bearer", "token"}
_SHORT = 8
_LONG = 16


def in_variable(value: str, variable: str, path: tuple[Step, ...]) -> list[str]:
    """The secrets in what a variable, or a file (for which `variable` is ""), put at `path`."""
    field = _name(path)
    if url := _URL.fullmatch(value):
        return _in_url(url)
    if _is_placeholder(value, path):
        return []
    if _CREDENTIAL.search(variable) or (_CREDENTIAL.search(field) and not _PUBLIC.search(variable)):
        return _bare(value)
    if variable.lower().endswith("key") and len(value) >= _SHORT:  # a shorter one names something: a project's key
        return [value]
    if _PUBLIC.search(variable) or _PUBLIC.search(field) or not _SENT.intersection(path):
        return []
    return [value] if len(value) >= (_SHORT if field.lower().endswith("key") or not variable else _LONG) else []


def in_value(value: str, path: tuple[Step, ...]) -> list[str]:
    """The secrets in a whole value, be it filled in or written out."""
    field = _name(path)
    if field.endswith(("url", "store")) and (url := _URL.fullmatch(value)):
        return _in_url(url)
    if field == "request":
        return _in_query(value)
    if path[-2:] == ("basic", 1):
        return [value]
    if _TEMPLATE.search(value) and _SENT.intersection(path):
        return []
    if _CREDENTIAL.search(field) and not _is_placeholder(value, path):
        # Written out, a short word under such a name is more often a setting: `page_token: first`.
        return _bare(value) if len(value) >= _SHORT or re.search("secret|passw|api.?key", field, re.IGNORECASE) else []
    return _RANDOM.findall(value) if field.lower().endswith("key") or field in ("basic", "command") else []


def _name(path: tuple[Step, ...]) -> str:
    if path[0] in ("models", "tools") and len(path) <= 2:  # a model or a tool may be called anything
        return ""
    return next(step for step in reversed(path) if isinstance(step, str))


def _is_placeholder(value: str, path: tuple[Step, ...]) -> bool:
    """A local model server wants a key, but any word will do: "ollama", "EMPTY"."""
    return value.lower() in _WORDS or (path[0] == "upstreams" and value.isalpha() and len(value) < _SHORT)


def _bare(value: str) -> list[str]:
    """An API may echo a credential without its scheme, or one cookie of several."""
    cookies = re.findall(r"(?:^|; *)[\w.-]+=([^;=][^;]{7,})", value)
    bare = _SCHEME.sub("", value)
    return [] if bare.lower() in _WORDS else [bare, *cookies]


def _in_url(url: re.Match[str]) -> list[str]:
    password = url["password"] or url["user"] or ""
    return [password, unquote(password), *_in_query(url["rest"]), *_RANDOM.findall(url["rest"])]


def _in_query(text: str) -> list[str]:
    pairs = re.findall(r"[?&]([^=&]+)=([^&{]+)(?=&|$)", text)
    named = [value for name, value in pairs if _CREDENTIAL.search(name) or (name == "key" and len(value) >= _LONG)]
    return [*named, *map(unquote, named)]
