"""The folder through which the workers of one gateway share their metrics and a lock on the log."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "TOOLWAY_WORKERS_FOLDER"


@contextmanager
def shared_by_workers() -> Iterator[None]:
    """Workers that are started inside this block share a folder, and so report as one gateway."""
    with tempfile.TemporaryDirectory(prefix="toolway-") as folder:
        os.environ[_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_VARIABLE]


def shared_folder() -> Path | None:
    folder = os.environ.get(_VARIABLE)
    return Path(folder) if folder else None


@contextmanager
def exclusively() -> Iterator[None]:
    """A lock across workers. The system releases it if its holder dies."""
    folder = shared_folder()
    if folder is None or not folder.exists():
        yield
        return
    import fcntl

    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
