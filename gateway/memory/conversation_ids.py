"""Follows a conversation from turn to turn when its requests name no end user, so that it keeps its MCP sessions.

Each answer leaves a note of the conversation's id, under a digest of all that was said. If two conversations with the
same words have left one, neither can be told from the other, and each goes on under a new id.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gateway.auth.principal import Principal
from gateway.core.digest import digest
from gateway.core.messages import ToolCall
from gateway.memory.conversation import Conversation, Fingerprint
from gateway.runs.state import RunState
from gateway.store.base import Store, StoreError
from gateway.tools.tool import ConversationRef

_LIFETIME = 24 * 3600


class ConversationIds:
    def __init__(self, store: Store, principal: Principal, conversation: Conversation) -> None:
        self._store = store
        self._principal = principal
        self._conversation = conversation
        self._earlier = ""  # the id from earlier turns, if one of them wrote
        self._ref = ConversationRef("")

    async def recall(self) -> None:
        for answer in self._conversation.answers[-1:]:
            with suppress(StoreError):
                found = await asyncio.gather(*map(self._store.entries, self._indexes(answer.fingerprint)))
                notes = next(filter(None, found), [])
                self._earlier = notes[0].member.strip("-") if len(notes) == 1 else ""

    def ref(self, run: RunState) -> ConversationRef:
        """A conversation is named after the first of its runs that writes."""
        self._ref.id = self._earlier or run.head.id
        return self._ref

    async def keep(self, run: RunState, text: str, returned: Sequence[ToolCall]) -> None:
        """For an answer of `text` and `returned`, the calls whose results the client will bring."""
        answer, ref = self._conversation.fingerprint(text, returned), self._ref
        ref.is_answered = not returned
        note = ref.id if self._earlier or run.writes else "-"  # an answer that wrote nothing hands nothing on
        with suppress(StoreError):
            await asyncio.gather(
                *(self._store.enter(index, note, b"1", _LIFETIME, 2, content=True) for index in self._indexes(answer))
            )

    def _indexes(self, answer: Fingerprint) -> list[str]:
        """Where the answer's notes are kept, the most specific first."""
        names = filter(None, (answer.tag, answer.words, answer.dialogue))
        return [f"conversation:{digest(self._principal.scope, name)}" for name in names]
