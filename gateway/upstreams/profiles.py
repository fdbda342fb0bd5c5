"""How providers differ, as data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Profile:
    api: Literal["chat", "responses", "anthropic"] = "chat"
    key_header: str = "authorization"
