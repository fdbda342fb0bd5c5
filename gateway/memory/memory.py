"""Keeps the rounds that a client never saw, and restores them when the same caller continues the conversation."""

import asyncio
from collections.abc import Mapping, Sequence

import msgspec

from gateway.auth.principal import Principal
from gateway.core.call_ids import may_have_written
from gateway.core.messages import ModelResponse, Round, ToolCall, ToolResult
from gateway.core.prompt import History
from gateway.core.request import ClientRequest
from gateway.core.threads import to_thread_if_large
from gateway.memory.conversation import MAX_ANSWERS, Conversation, PastAnswer
from gateway.memory.images import with_latest_images
from gateway.memory.records import Found, MemoryRecords, shortened, written_tools
from gateway.store.base import Store, StoreError
from gateway.tools.tool import Tool

MAX_RESTORED = 1 << 20  # bytes; answers since the user's last message are restored past this
MAX_PENDING = 1024  # answers that are looked up, of those since the user's last message
_SHORT_RESULTS = 2000  # characters for all the results of one answer, once the model has refused them whole


class Memory:
    def __init__(self, store: Store, principal: Principal, request: ClientRequest, ttl: float) -> None:
        self.history: History = [request.unparsed]
        self.pending: list[Round] = []  # the earlier rounds since the user's last message, for deduplication
        self._records = MemoryRecords(store, principal)
        self._principal = principal
        self._request = request
        self._ttl = ttl
        self._restored: dict[PastAnswer, list[Round]] = {}  # newest first
        self._conversation: Conversation | None = None

    @property
    def rounds(self) -> list[Round]:
        return [part for part in self.history if isinstance(part, Round)]

    def history_with(self, rounds: Sequence[Round]) -> History:
        """The conversation as the model is to see it after this run's rounds."""
        return with_latest_images([*self.history, *rounds], self._principal.key.loop.max_images)

    async def recall(self, *, look_up: bool, needs_store: bool, tools: Mapping[str, Tool]) -> None:
        """Restore hidden rounds into `history` and `pending`, and take the gateway's call ids out of `history`."""
        request = self._request
        look_up = look_up and request.has_answers and (request.has_calls or self._keeps_text(""))
        if not (look_up or request.has_gateway_ids):
            return
        answers = (await self.conversation()).answers[::-1]
        found = await self._find(answers, needs_store) if look_up else {}
        room = MAX_RESTORED
        for answer, record in found.items():
            room -= record.size
            if record.rounds and (room >= 0 or answer.is_pending):
                self._restored[answer] = record.rounds
        self.pending = [r for answer, rounds in reversed(self._restored.items()) if answer.is_pending for r in rounds]
        if in_doubt := _tools_in_doubt(answers, found, tools):
            calls = [ToolCall(name, name, "{}") for name in sorted(in_doubt)]
            results: list[ToolResult | None] = [ToolResult("unknown", "Its record is gone.") for _ in calls]
            self.pending.append(Round(ModelResponse(calls=calls), results))
        if self._restored or request.has_gateway_ids:
            self._rebuild()

    def shed(self) -> bool:
        """Restore less, after the model has refused the request. Returns False if nothing more can go.

        Older answers go first, then long results, then reads. The writes of the current task stay, since a model
        that does not see them would make them again in other words.
        """
        if not (self._restored and self._conversation):
            return False
        # A framework may follow a tool's result with a user message, as it must for an image.
        last = self._conversation.answers[-1]
        current = {a: rounds for a, rounds in self._restored.items() if a.is_pending or (a is last and a.has_calls)}
        short = {answer: shortened(rounds, _SHORT_RESULTS) for answer, rounds in current.items()}
        writes = {answer: rounds for answer, rounds in short.items() if written_tools(rounds)}
        for less in (current, short, writes):
            if _size(less) < _size(self._restored):
                self._restored = less
                self._rebuild()
                return True
        return False

    async def keep(self, rounds: list[Round], text: str, returned: Sequence[ToolCall], token: str) -> None:
        """Store a finished run. The client got `text` and `returned`, and `token` in the ids of relayed calls."""
        if not (returned or self._keeps_text(token)):
            return
        # Calls that passed through need a record only for their reasoning.
        if returned and not (returned[0].client_id or rounds[-1].response.provider_state or any(rounds[0].results)):
            return
        if returned and not (returned[0].client_id or self._request.carries_call_ids):
            returned = [ToolCall("", call.name, call.arguments) for call in returned]
        fingerprint = (await self.conversation()).fingerprint(text, returned)
        rounds = [part for part in self.history_with(rounds)[len(self.history) :] if isinstance(part, Round)]
        try:
            if returned:
                await self._records.save_calls(fingerprint, rounds, token)
            else:
                await self._records.save_text(fingerprint, rounds, token, self._ttl)
        except StoreError:
            if returned and written_tools(rounds):
                raise  # or the follow-up might not know of the write

    async def _find(self, answers: list[PastAnswer], needs_store: bool) -> dict[PastAnswer, Found]:
        kept = [answer for answer in answers if answer.has_calls or self._keeps_text(answer.run_token)]
        # A history that repeats a tag must not multiply what is read and sent.
        kept = [each for each in {each.fingerprint.tag or each: each for each in kept}.values() if not each.rounds]
        finds = dict.fromkeys(kept[:MAX_ANSWERS], self._records.find)
        for answer in kept[MAX_ANSWERS:MAX_PENDING]:
            if answer.is_pending and answer.has_calls:
                finds[answer] = self._records.find if answer.fingerprint.tag else self._records.find_written
        try:
            found = dict(zip(finds, await asyncio.gather(*(find(a) for a, find in finds.items())), strict=True))
        except StoreError:
            # A new question can do without the past. A follow-up needs the first half of its run.
            if needs_store and any(answer.has_calls and answer.is_pending for answer in kept):
                raise
            found = {}
        found |= {each: Found(each.rounds, len(msgspec.json.encode(each.rounds))) for each in answers if each.rounds}
        return {answer: found[answer] for answer in answers if answer in found}

    def _keeps_text(self, run_token: str) -> bool:
        return bool(self._ttl and (self._principal.user or run_token))

    async def conversation(self) -> Conversation:
        if self._conversation is None:
            self._conversation = await to_thread_if_large(
                len(self._request.body), Conversation, self._request, self._principal.is_named
            )
        return self._conversation

    def _rebuild(self) -> None:
        assert self._conversation
        self.history = self._conversation.with_rounds(self._restored)


def _tools_in_doubt(answers: list[PastAnswer], found: dict[PastAnswer, Found], tools: Mapping[str, Tool]) -> set[str]:
    """The tools that may have written since the user's last message, in rounds that could not be restored."""
    names: set[str] = set()
    for answer in answers:
        if answer.is_pending and (record := found.get(answer) or Found()).rounds is None:
            if may_have_written(answer.fingerprint.tag):
                return {name for name, tool in tools.items() if tool.writes}
            names.update(record.written)
    return names


def _size(restored: dict[PastAnswer, list[Round]]) -> tuple[int, int, int]:
    """The number of answers, of images and of characters in results."""
    results = [result for rounds in restored.values() for round in rounds for result in round.results if result]
    return len(restored), sum(len(result.images) for result in results), sum(len(result.text) for result in results)
