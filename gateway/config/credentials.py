"""Which values are secrets. Masking a harmless one would garble results, so names and shapes decide."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from gateway.config.yaml import Place

_CREDENTIAL = re.compile(
    r"(authorization|auth|token|secrets?|passw(or)?d|pwd|passphrase|credentials?|cookie|signature|(?<![a-z])(pass|pat|sig)"
    r"|(api|app|access|auth|license|private|secret|subscription)[-_]?key|session[-_]?id)([-_]?(\d+|old|new|next))?$",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"secret|passw|api.?key", re.IGNORECASE)
_PUBLIC = re.compile(
    r"(accept|agent|bucket|channel|domain|email|host|id|model|name|org|path|project|region|repo|scope|tenant|type"
    r"|user|version|zone)s?$",
    re.IGNORECASE,
)
_SENT = {"base_url", "request", "headers", "query", "body", "form", "mcp", "auth", "attributes", "webhook"}
_WORDS = {"true", "false", "none", "null", "basic", "bearer", "token"}

_SCHEME = re.compile(r"^(?:Bearer|Basic|Token|Bot|Api-?Key|Key|OAuth|SSWS) +", re.IGNORECASE)
_TEMPLATE = re.compile(r"(?<!\\)\{[+\w][\w.|-]*\}")
_URL = re.compile(r"[a-z][a-z0-9+]*://(?:(?P<user>[^/:@]*)(?::(?P<password>[^/]*))?@)?[^/?]*(?P<rest>.*)", re.DOTALL)
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_GENERATED = re.compile(
    r"[A-Za-z]\d+[A-Za-z]+\d|\d[A-Za-z]+\d+[A-Za-z]"  # letters and digits take turns
    r"|(?:[a-z]{1,2}[A-Z]{1,3}){5}|[A-Za-z]\d+[a-z]{1,4}[A-Z]"  # capitals fall where no name has them
    r"|(?=[A-Za-z]{0,19}\d)[A-Za-z0-9]{20}"  # too long for a word with a digit in it
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T\d:.+Z-]*")
_PROSE = re.compile(r"\w+(?:[-'.,]*\s+[\w&(]+\)?)+[.!?]?|[\w.+-]+@[\w-]+\.[\w.-]+")
_MIXED = re.compile(r"[A-Za-z]\d{3}|[A-Za-z]\d+[A-Za-z]|[!#$%^*]")  # as in a password that a person made up
_KNOWN_TOKEN = re.compile(  # a JWT, or a key with its issuer's prefix
    r"\b(eyJ[\w-]+\.|[sr]k[-_]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|shp[a-z]{2}_|hf_|npm_|ya29\.|AIza)[\w.-]{12}"
)
_TOKEN_HEADER = re.compile(r"token|jwt|assertion|bearer|(session|oidc-data)$")
_ID_HEADER = re.compile(r"(\bid|account|org|organi[sz]ation|project|team|tenant|workspace)$")
_CREDENTIAL_ID = re.compile(  # an id that lets in whoever knows it
    r"(auth|access|secret|credential|cookie|sso|sess|session([-_]?key)?)[-_]?([gu]u)?id$|^(x-)?sid$", re.IGNORECASE
)
_WORD = r"(?:[A-Z]?[a-z]{1,15}\d{0,4}|[A-Z]{1,5}\d{0,4}|\d{1,12})"
_READABLE = re.compile(rf"{_WORD}(?:[-_.,;=/: ]+{_WORD})*")  # acme-corp-eu, Europe/Paris, en-US,en;q=0.9
_LONGEST_ID = 40
_SHORT = 8
_LONG = 16


def in_variable(value: str, variable: str, path: Place) -> list[str]:
    """The secrets in what a variable, or a file (for which `variable` is ""), put at `path`."""
    field = _field(path)
    if url := _URL.fullmatch(value):
        return _in_url(url) + _generated(url["rest"])
    if _is_placeholder(value, path):
        return []
    if _CREDENTIAL.search(variable) or (_CREDENTIAL.search(field) and not _PUBLIC.search(variable)):
        return _bare(value)
    if len(value) < _SHORT:  # such as a project's key
        return []
    if variable.lower().endswith("key"):
        return [value]
    if not _is_sent(path) or _DATE.fullmatch(value):
        return []
    if _PUBLIC.search(variable) or _PUBLIC.search(field):
        return [value] if _generated(value) and not _UUID.fullmatch(value) else []
    if not variable or field.lower().endswith("key") or _GENERATED.search(value):
        return _bare(value)
    return [value] if not _PROSE.fullmatch(value) and (len(value) >= _LONG or _MIXED.search(value)) else []


def in_value(value: str, path: Place) -> list[str]:
    """The secrets in a value, judged by the name of its field."""
    field = _field(path)
    if url := _URL.fullmatch(value):
        return _in_url(url)
    if path[-2:] == ("basic", 1):
        return [value]
    if _CREDENTIAL.search(field) and not _is_placeholder(value, path):
        return _in_credential(value, field, path)
    return _in_query(value) if _is_sent(path) else []


def in_literal(text: str, path: Place) -> list[str]:
    """The secrets in text that is written in the file itself, judged by whether they look random."""
    if not _is_sent(path) or _PUBLIC.search(_field(path)):
        return []
    return _generated(url["rest"] if (url := _URL.fullmatch(text)) else text)


def in_forwarded(value: str, header: str, fields: Sequence[str]) -> list[str]:
    """The secrets in a client's header, which a tool forwards in `fields`. In doubt, the value counts as one."""
    readable = _READABLE.fullmatch(value) and not _UUID.fullmatch(value)
    is_token = _SCHEME.match(value) or (_KNOWN_TOKEN.search(value) and not readable)
    if is_token or _CREDENTIAL.search(header) or _TOKEN_HEADER.search(header):
        harmless = False
    elif any(map(is_credential_name, fields)):
        harmless = bool(readable and _PUBLIC.search(header))  # as in `Authorization: Key {tenant}:{token}`
    elif any(map(_CREDENTIAL_ID.search, [header, *fields])):
        harmless = bool(len(value) < _SHORT or readable or _PROSE.fullmatch(value))
    elif _ID_HEADER.search(header) and len(value) <= _LONGEST_ID:
        harmless = True
    elif _PUBLIC.search(header):
        harmless = bool(_UUID.fullmatch(value) or not _generated(value))
    elif header.endswith("key"):
        harmless = len(value) < _SHORT
    else:
        harmless = bool(len(value) < _SHORT or readable or _PROSE.fullmatch(value) or _DATE.fullmatch(value))
    return [] if harmless else _bare(value)


def is_credential_name(name: str) -> bool:
    return _CREDENTIAL.search(name) is not None


def _field(path: Place) -> str:
    if path[0] in ("models", "tools") and len(path) <= 2:  # a model or a tool may be called anything
        return ""
    names = [step for step in path if isinstance(step, str)]
    return names[-2] if names[-1] == "value" and len(names) > 1 else names[-1]  # as in `password: {value: ...}`


def _is_sent(path: Place) -> bool:
    section = path[2:3] if path[0] in ("upstreams", "teams", "keys", "tools", "agents") else path[:2]
    return not _SENT.isdisjoint(section)


def _is_placeholder(value: str, path: Place) -> bool:
    """Whether it is a dummy key, of the kind that local model servers accept: "ollama", "EMPTY"."""
    return value.lower() in _WORDS or (path[0] == "upstreams" and value.isalpha() and len(value) < _SHORT)


def _in_credential(value: str, field: str, path: Place) -> list[str]:
    if _is_sent(path) and _TEMPLATE.search(value):
        return [secret for part in _TEMPLATE.split(value) for secret in _cookies(part) + _generated(part)]
    # Written out, a short word under such a name is more often a setting: `page_token: first`.
    return _bare(value) if len(value) >= _SHORT or _PASSWORD.search(field) else []


def _bare(value: str) -> list[str]:
    """The credential without its scheme, and each cookie in it, since an API may echo just that part."""
    bare = _SCHEME.sub("", value)
    return [] if bare.lower() in _WORDS else [bare, *_cookies(value)]


def _cookies(text: str) -> list[str]:
    return re.findall(r"(?:^|; *)[\w.-]+=([^;=][^;]{7,})", text)


def _generated(text: str) -> list[str]:
    return [run for run in re.findall(rf"[A-Za-z0-9_-]{{{_LONG},}}", unquote(text)) if _GENERATED.search(run)]


def _in_url(url: re.Match[str]) -> list[str]:
    password = url["password"] or url["user"] or ""
    return [password, unquote(password), *_in_query(url["rest"])]


def _in_query(text: str) -> list[str]:
    """The secrets in a URL's query, or in a command's `--token=...`."""
    return [
        secret
        for name, value in re.findall(r"(?:[?&]|^--)([\w.-]+)=([^&{]+)(?=&|$)", text)
        if (_CREDENTIAL.search(name) and (len(value) >= _SHORT or _PASSWORD.search(name)))
        or (name == "key" and len(value) >= _LONG)
        for secret in (value, unquote(value))
    ]
