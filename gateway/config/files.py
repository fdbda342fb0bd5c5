"""Reads files, and remembers enough to tell when reading them again would give something else."""

import errno
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

MAX_FILE = 16 << 20

_T = TypeVar("_T")


def absolute(folder: Path, path: str | Path) -> Path:
    # Links stay unresolved: Kubernetes updates a volume by pointing them elsewhere.
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


class Files:
    """It compares contents, not times, so that it is right on any file system and through any link."""

    def __init__(self) -> None:
        self._seen: list[tuple[Callable[[], object], object]] = []

    def read(self, path: Path) -> bytes:
        """Raises OSError."""
        if path.is_fifo():  # it gives its content only once
            return _read(path)
        return self._watch(partial(_read, path))

    def tool_files(self, path: Path) -> list[Path]:
        """The file itself, or the YAML files in a folder. Raises OSError."""
        return self._watch(partial(_tool_files, path))

    def changed(self) -> bool:
        return any(_outcome(look) != seen for look, seen in self._seen)

    def _watch(self, look: Callable[[], _T]) -> _T:
        try:
            result = look()
        except OSError as error:
            self._seen.append((look, error.errno))
            raise
        self._seen.append((look, result))
        return result


def _outcome(look: Callable[[], object]) -> object:
    try:
        return look()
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


def _tool_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    names = sorted(name for name in os.listdir(path) if name.lower().endswith((".yaml", ".yml")))
    return [path / name for name in names if not name.startswith(".")]
