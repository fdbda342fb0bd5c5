"""Keeps configured secrets out of what models, clients and logs are given."""

from collections.abc import Iterable

MASK = "***"


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = sorted(set(secrets), key=len, reverse=True)

    def add(self, secret: str) -> None:
        """Also mask one that was obtained while running, such as an access token."""
        self._secrets.append(secret)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text
