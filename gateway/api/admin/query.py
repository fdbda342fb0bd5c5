"""Checks of the admin routes' query strings."""

from fastapi import Request

from gateway.core.errors import ApiError


def refuse_repeats(request: Request, *, but: str = "") -> None:
    """Raise a 400 for a parameter that is given twice, since one value would silently be dropped."""
    for name in request.query_params:
        if name != but and len(request.query_params.getlist(name)) > 1:
            raise ApiError(400, f"'{name}' may be given only once.", param=name)
