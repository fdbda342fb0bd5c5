"""Gathers a conversation from the stored responses that its latest turn refers to."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from gateway.api.responses.records import ANSWERED, NO_LOG, ROUNDS, ResponseRecords, StoredResponse, Turn, not_found
from gateway.api.responses.request import ResponsesRequest
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.threads import to_thread_if_large
from gateway.memory.conversation import MAX_ANSWERS
from gateway.store.base import StoreError
from gateway.wire.responses.ids import ItemId, item_id, read_item_id, token_of
from gateway.wire.responses.input import answer_text
from gateway.wire.responses.messages import AnswerMessage

_PAGE = 32  # responses read in one round trip. Each names this many of its ancestors
_PREVIOUS = "previous_response_id"
_BROKEN = "An earlier response of this conversation has expired or been deleted. Send the whole history as 'input'."


class HistoryLoader:
    def __init__(self, records: ResponseRecords) -> None:
        self._records = records
        self._size = 0
        self._loaded: dict[str, StoredResponse] = {}

    async def complete(self, request: ResponsesRequest) -> None:
        """Give the request its history, and the record of its own turn."""
        request.turn = Turn(self._records.owner, await self._ancestors(request.previous_id), request.items_to_store)
        items = await self.conversation(request.turn.ancestors, request.items)
        if request.is_stored:  # items that are sent back whole lead to their tools' results too, if those are there
            tokens = dict.fromkeys(read_item_id(item).token for item in reversed(request.items))
            with suppress(StoreError):
                await self._load(islice(tokens, MAX_ANSWERS), needs_all=False)
        await to_thread_if_large(len(request.body) + self._size, self._set_history, request, items)

    async def conversation(self, ancestors: list[str], input: list[Json], *, listed: bool = False) -> list[Json]:
        """The items of a turn's ancestors and then its input, with references resolved. If `listed`, all have ids."""
        turns = [input]
        while ancestors:
            if not await self._load(ancestors):
                raise ApiError(404, _BROKEN, param=_PREVIOUS, code="previous_response_not_found")
            for token in ancestors:
                turn = self._loaded[token].turn
                turns += [turn.output, with_ids(turn.input, token) if listed else turn.input]
            ancestors = turn.ancestors
        return await self._resolved([item for items in reversed(turns) for item in items])

    async def _ancestors(self, previous_id: str | None) -> list[str]:
        if not previous_id:
            return []
        await self._load([token := token_of(previous_id)])
        if token not in self._loaded:
            raise not_found(previous_id, _PREVIOUS, "previous_response_not_found")
        if (previous := self._loaded[token].turn).status not in ANSWERED:
            state = "has not ended yet" if previous.status == "queued" else f"ended as '{previous.status}'"
            message = f"{previous_id} {state}, so it has no answer to go on from."
            raise ApiError(400, message, param=_PREVIOUS, code="previous_response_not_answered")
        return [token, *previous.ancestors[: _PAGE - 1]]

    async def _resolved(self, items: list[Json]) -> list[Json]:
        """Replace each reference by its item, once: Vercel's SDK refers to a call and its result by the same id."""
        references = {item["id"]: read_item_id(item) for item in reversed(items) if item["type"] == "item_reference"}
        await self._load(id.token for id in references.values())
        found = {name: self._item(name, id) for name, id in references.items()}
        resolved = (found.pop(item["id"], None) if item["type"] == "item_reference" else item for item in items)
        return list(filter(None, resolved))

    def _item(self, name: str, id: ItemId) -> Json:
        if stored := self._loaded.get(id.token):
            items = stored.turn.input if id.is_input else stored.turn.output
            if id.position < len(items) and items[id.position]["type"] != "item_reference":
                return items[id.position] | {"id": name} if id.is_input else items[id.position]
        raise not_found(name, "input", "item_not_found")

    async def _load(self, tokens: Iterable[str], *, needs_all: bool = True) -> bool:
        """Load responses, the first MAX_ANSWERS with their rounds. If `needs_all`, False means that one is missing."""
        wanted = [token for token in dict.fromkeys(tokens) if token and token not in self._loaded]
        for start in range(0, len(wanted), _PAGE):
            page, log_start = wanted[start : start + _PAGE], ROUNDS if len(self._loaded) < MAX_ANSWERS else NO_LOG
            found = await asyncio.gather(*(self._records.load(token, log_start) for token in page))
            self._loaded |= {token: stored for token, stored in zip(page, found, strict=True) if stored}
            self._size += sum(stored.size for stored in found if stored)
            if self._size > (limit := self._records.services.config.max_body):
                message = f"The stored conversation is over the limit of {limit} bytes (max_body)."
                raise ApiError(400, message, code="context_length_exceeded")
            if needs_all and not all(found):
                return False
        return True

    def _set_history(self, request: ResponsesRequest, items: list[Json]) -> None:
        request.set_history(items, self._loaded)
        unused = dict(self._loaded)
        for message in request.messages:
            stored = unused.pop(message.token, None) if isinstance(message, AnswerMessage) else None
            # Results go only to the same person, and in place of an answer that the client has not changed.
            if stored and stored.turn.owner.headers == self._records.owner.headers:
                message.rounds = stored.rounds if message.text == answer_text(stored.turn.output) else None
                request.has_calls |= bool(message.rounds)


def with_ids(input: list[Json], token: str) -> list[Json]:
    """A stored response's input, with an id by which each item can be referred to."""
    return [item | {"id": item.get("id") or item_id(item, token, at, is_input=True)} for at, item in enumerate(input)]
