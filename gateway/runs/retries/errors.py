"""The refusal of a try that may be a retry, and which errors make an SDK retry."""

from gateway.core.errors import CLIENT_LEFT, ApiError

_CANNOT_TELL = "The gateway cannot tell whether this one is its retry"
NAME_THE_USER = "Requests that name their `user` or carry an Idempotency-Key are spared this."
USE_A_KEY = "Requests that carry an Idempotency-Key are spared this."


class PossibleDuplicate(ApiError):
    def __init__(self, why: str = _CANNOT_TELL, advice: str = NAME_THE_USER) -> None:
        message = (
            f"An equal request came to a write, which may already have happened. {why}. Nothing was sent. {advice}"
        )
        super().__init__(424, message, code="possible_duplicate", headers={"x-should-retry": "false"})

    @classmethod
    def for_header(cls, header: str) -> "PossibleDuplicate":
        return cls(
            f"Its header '{header}' differs from that request's, so it may be another person's",
            "If the header changes for one person, as a token does, name the user and list it in the gateway's "
            "`transient_headers`.",
        )

    @classmethod
    def after_overload(cls) -> "PossibleDuplicate":
        why = "The gateway has just turned requests away unread, so it cannot tell whether this one is its retry"
        return cls(why, USE_A_KEY)


def invites_retry(error: ApiError) -> bool:
    """Whether an SDK that gets this error sends the request again by itself."""
    if advice := error.headers.get("x-should-retry"):
        return advice == "true"
    return error.status >= 500 or error.status in (408, 409, 429, CLIENT_LEFT)
