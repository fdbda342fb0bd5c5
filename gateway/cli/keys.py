"""`toolway keys`: a client of a running gateway's /v1/keys."""

import json
import os
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import typer
import yaml

from gateway.cli.common import fail

keys = typer.Typer(
    name="keys",
    help="Manage the keys of a running gateway. Your own key, with `manage_keys: true`, is read from TOOLWAY_KEY.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
)

Url = Annotated[str, typer.Option("--url", envvar="TOOLWAY_URL", metavar="URL", help="The gateway's address.")]
Name = Annotated[str, typer.Argument(metavar="NAME")]
Fields = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FIELD=VALUE]...",
        help="As in the config, such as team=support, 'tools=[get_*, refund]', limits.cost=20/month or expires=90d.",
    ),
]
_LOCAL = "http://127.0.0.1:8080"


@keys.command("list")
def list_keys(
    url: Url = _LOCAL,
    revoked: Annotated[bool, typer.Option("--all", help="Revoked keys too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With all their fields.")] = False,
) -> None:
    """List the keys."""
    found = _send(url, "GET", "?status=all" if revoked else "")["data"]
    if as_json:
        _show(found)
        return
    rows = [("NAME", "SOURCE", "STATUS", "TEAM", "EXPIRES", "LAST USED")]
    for key in found:
        expires, used = _time(key.get("expires_at")), _time(key.get("last_used_at"))
        rows.append((key["name"], key["source"], key["status"], str(key["team"] or "-"), expires, used))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    typer.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


@keys.command()
def create(name: Name, fields: Fields = None, url: Url = _LOCAL) -> None:
    """Make a key, and print its secret."""
    _show_secret(_send(url, "POST", "", _body(fields) | {"name": name}))


@keys.command()
def update(name: Name, fields: Fields = None, url: Url = _LOCAL) -> None:
    """Change some of a key's fields. FIELD=null removes one."""
    _show(_send(url, "PATCH", _path(name), _body(fields)))


@keys.command()
def rotate(
    name: Name,
    overlap: Annotated[str, typer.Option(metavar="DURATION", help="How long the old secret still works.")] = "0s",
    url: Url = _LOCAL,
) -> None:
    """Give a key a new secret, and print it."""
    _show_secret(_send(url, "POST", f"{_path(name)}/rotate", {"overlap": overlap}))


@keys.command()
def revoke(name: Name, url: Url = _LOCAL) -> None:
    """Revoke a key for good."""
    _send(url, "DELETE", _path(name))
    typer.echo(f"Revoked {name}.")


def _path(name: str) -> str:
    return f"/{quote(name, safe='')}"


def _body(fields: list[str] | None) -> dict[str, Any]:
    body: dict[str, Any] = {}
    for field in fields or ():
        path, equals, text = field.partition("=")
        *parents, last = path.split(".")
        place = body
        for parent in parents:
            place = place.setdefault(parent, {}) if isinstance(place, dict) else place
        if not (equals and isinstance(place, dict)) or last in place:
            fail(f"'{field}' must be FIELD=VALUE, for a field that is not given twice.")
        place[last] = _value(text)
    return body


def _value(text: str) -> object:
    """JSON, a YAML list or mapping of text, or else the text itself. So `*`, `007` and `no` stay as they are."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        pass
    try:
        return yaml.load(text, yaml.BaseLoader) if text.startswith(("[", "{")) else text
    except yaml.YAMLError:
        fail(f'{text} cannot be read. Put an entry that starts with * or ! in quotes: ["*", "!delete_*"]')


def _send(url: str, method: str, path: str, body: object = None) -> Any:
    if not (secret := os.environ.get("TOOLWAY_KEY", "").strip()):
        fail("Set TOOLWAY_KEY to a key that has `manage_keys: true`.")
    address = f"{url.rstrip('/').removesuffix('/v1')}/v1/keys{path}"
    try:
        reply = httpx.request(method, address, json=body, headers={b"api-key": secret.encode()}, timeout=30)
        answer = reply.json()
        is_expected = reply.is_success and answer["object"] == ("list" if method == "GET" else "key")
        return answer if is_expected else fail(answer["error"]["message"])
    except (httpx.TransportError, httpx.InvalidURL) as error:
        fail(f"No answer from {url} ({type(error).__name__}). Start the gateway, or name it with --url.")
    except (ValueError, KeyError, TypeError):
        fail(f"{url} does not answer as a Toolway gateway does.")


def _show(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def _show_secret(key: dict[str, Any]) -> None:
    typer.echo(key["secret"])
    typer.echo(f"This is the secret of {key['name']}. It cannot be shown again.", err=True)


def _time(at: int | None) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%MZ}" if at else "-"
