"""Which tools' results a conversation may hold from its earlier turns, for `approval.after`.

Each answer leaves a note of all the tools read so far, under a digest of the whole conversation up to it. So the last
answer's note accounts for every turn, and a history that was edited, trimmed or answered elsewhere has none.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from gateway.auth.principal import Principal
from gateway.core.content import NATIVE_ROLE, Message
from gateway.core.digest import digest
from gateway.core.messages import ToolCall
from gateway.memory.conversation import Conversation
from gateway.store.base import Store, StoreError

_SHORTEST_LIFETIME = 24 * 3600


class ReadNotes:
    """Stores and finds the notes. Unnamed end users with equal conversations share theirs, which only adds names."""

    def __init__(self, store: Store, principal: Principal, conversation: Conversation, memory_ttl: float) -> None:
        self._store = store
        self._principal = principal
        self._conversation = conversation
        self._lifetime = max(memory_ttl, _SHORTEST_LIFETIME)

    async def recall(self, messages: Sequence[Message]) -> frozenset[str] | None:
        """The names of the tools read before this request, or None if they cannot be known."""
        answers = self._conversation.answers
        latest = messages[answers[-1].positions[0] + 1 :] if answers else messages
        if any(message.role == NATIVE_ROLE and not message.automatic for message in latest):
            return None  # such as a compacted history, or a call that was made elsewhere
        if not answers:
            return None if any(message.role == "tool" for message in latest) else frozenset()
        with suppress(StoreError):
            if notes := await self._store.entries(self._index(answers[-1].fingerprint.words)):
                return frozenset(name for note in notes for name in msgspec.json.decode(note.value))
        return None

    async def keep(self, read: Iterable[str], text: str, returned: Sequence[ToolCall]) -> None:
        """Leave the note for an answer. `returned` are its calls to the client, whose results count as read."""
        names = sorted({*read, *(call.name for call in returned)})
        index = self._index(self._conversation.fingerprint(text, returned).words)
        with suppress(StoreError):  # without the note, the next turn's calls are held
            await self._store.enter(index, digest(names), msgspec.json.encode(names), self._lifetime, 100, content=True)

    def _index(self, words: str) -> str:
        return f"reads:{digest(self._principal.id, words)}"
