"""The folder through which the workers of one gateway share their metrics and take turns at the log."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "TOOLWAY_WORKERS_FOLDER"


@contextmanager
def shared_by_workers() -> Iterator[None]:
    """Processes that are started inside this report as one."""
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
    """Keep the other workers out. One that dies lets go by itself."""
    folder = shared_folder()
    if folder is None or not folder.exists():
        yield
        return
    import fcntl

    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
