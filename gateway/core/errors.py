"""The one error that clients see. Each API gives it a shape, in wire/errors.py."""

from typing import Any

CLIENT_LEFT = 499  # nginx's status for it; no client ever sees it

_TYPES = {401: "authentication_error", 403: "permission_error", 424: "server_error", 429: "rate_limit_error"}
# Told to wait for longer than this many seconds, some SDKs retry at once and others sleep through all of it.
_LONGEST_RETRY_WAIT = 60


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | int | None = None,
        param: str | None = None,
        kind: str | None = None,
        headers: dict[str, str] | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.kind = kind or _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.headers = headers or {}
        if float(self.headers.get("retry-after", 0)) > _LONGEST_RETRY_WAIT:
            self.headers["x-should-retry"] = "false"
        self.extra = extra or {}  # what else an upstream's error held


def client_left_error() -> ApiError:
    return ApiError(CLIENT_LEFT, "The client left.", code="client_left")
