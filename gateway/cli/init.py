"""`toolway init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import fail
from gateway.config.schemas import Kind, editor_header

_STARTER = Path(__file__).with_name("starter")
_FILES: dict[Kind, Path] = {"gateway": Path("config/gateway.yaml"), "tools": Path("tools/provider.yaml")}


def init(directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path()) -> None:
    """Write a starter config/ and tools/. It overwrites neither."""
    if taken := [str(directory / path) for path in _FILES.values() if (directory / path).exists()]:
        fail(f"Nothing was written, so as not to overwrite {' or '.join(taken)}.")
    for kind, path in _FILES.items():
        target = directory / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            text = (_STARTER / path.name).read_text(encoding="utf-8")
            target.write_text(f"{editor_header(kind, target.parent)}\n{text}", encoding="utf-8")
        except OSError as error:
            fail(f"Cannot write {target}: {error.strerror}.")
        typer.echo(f"Wrote {target}")
    move = "" if directory == Path() else f"  cd {shlex.quote(str(directory))}\n"
    typer.echo(f"\nNext:\n{move}  export OPENAI_API_KEY=...\n  toolway call list_models '{{}}'\n  toolway serve")
