"""Why something cannot be imported."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec


class Unusable(Exception):
    """Why a description, or one of its operations, cannot be imported."""


@contextmanager
def well_formed() -> Iterator[None]:
    """Raises Unusable in place of whatever error a malformed description causes inside the block."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Unusable(f"it is not valid OpenAPI ({cause})") from error


@contextmanager
def optional() -> Iterator[None]:
    """Ignores a flaw in a part that the operation can do without, such as an example."""
    with suppress(Unusable), well_formed():
        yield
