"""Reads files, and detects when their content has changed."""

import errno
import os
from pathlib import Path

MAX_FILE = 16 << 20


def absolute(folder: Path, path: str | Path) -> Path:
    # Links stay unresolved: Kubernetes updates a volume by pointing them elsewhere.
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


class Files:
    """The files read so far. Changes are found by content, not by time, which works on any file system or link."""

    def __init__(self, earlier: "Files | None" = None) -> None:
        self.ever_read: set[Path | str] = earlier.ever_read if earlier else set()  # files and variables, over reloads
        self._seen: dict[Path, bytes | int | None] = {}  # the content, or the error's number

    def read(self, path: Path) -> bytes:
        """Raises OSError."""
        try:
            content = _read(path)
        except OSError as error:
            self._seen.setdefault(path, error.errno)
            raise
        self.ever_read.add(path)
        if not path.is_fifo():  # a pipe gives its content only once
            self._seen.setdefault(path, content)
        return content

    def changed(self) -> bool:
        return any(_content_or_error(path) != seen for path, seen in self._seen.items())


def _content_or_error(path: Path) -> bytes | int | None:
    try:
        return _read(path)
    except OSError as error:
        return error.errno


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = b""
        while len(content) <= MAX_FILE and (piece := file.read(1 << 18)):
            content += piece
    if len(content) > MAX_FILE:
        raise OSError(errno.EFBIG, f"It is larger than {MAX_FILE >> 20}MB")
    return content


def list_tool_files(path: Path) -> list[Path]:
    """The file itself, or the YAML files in a folder. Raises OSError."""
    if path.is_file():
        return [path]
    names = sorted(name for name in os.listdir(path) if name.lower().endswith((".yaml", ".yml")))
    return [path / name for name in names if not name.startswith(".")]
