"""The connection to a client, as a run sees it."""

from gateway.core.errors import ApiError


class Responder:
    """Sends an encoder's output to the client. This base class does nothing, which suits a run with no client."""

    async def flush(self) -> None:
        """Send what the encoder holds, waiting for a slow reader."""

    def try_flush(self) -> bool:
        """Send what the encoder holds, at once. False if that cannot be done, and it takes a `flush`."""
        return True

    def flush_soon(self) -> None:
        """Send what the encoder holds, without waiting."""

    def expect_silence(self) -> None:
        """There will be a response, so keep the connection alive even if none of it comes for a while."""

    async def end(self, error: ApiError | None) -> bool:
        """Send the rest, or the error. Returns whether the client was still connected."""
        return True
