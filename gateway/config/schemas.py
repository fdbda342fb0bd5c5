"""The JSON Schemas that editors use. They are generated from the models: `make generate` renews them."""

from pathlib import Path
from typing import Literal

Kind = Literal["gateway", "tools"]


def schema_path(kind: Kind) -> Path:
    return Path(__file__).with_name(f"{kind}.schema.json")


def editor_header(kind: Kind, folder: Path) -> str:
    """Put the schema in `folder`, and return the comment line, with no newline, by which a file there uses it."""
    shipped = schema_path(kind)
    (folder / shipped.name).write_bytes(shipped.read_bytes())
    return f"# yaml-language-server: $schema={shipped.name}"
