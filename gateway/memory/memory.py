"""Conversation memory: shows the model the server calls and results of its earlier turns.

A client keeps only the answer of each run. So the run's rounds are stored, and when a later request brings that answer
back, they take its place in the history. conversation.py recognises answers, and records.py stores their rounds.
"""

from collections.abc import Mapping, Sequence

from gateway.auth.principal import Principal
from gateway.core.call_ids import may_have_written
from gateway.core.messages import ModelResponse, Round, ToolCall, ToolResult
from gateway.core.prompt import History
from gateway.core.request import ClientRequest
from gateway.core.threads import to_thread_if_large
from gateway.memory.conversation import Conversation, PastAnswer
from gateway.memory.images import with_latest_images
from gateway.memory.records import Found, MemoryRecords, shortened, written_tools
from gateway.store.base import Store, StoreError
from gateway.tools.tool import Tool

MAX_RESTORED = 1 << 20  # bytes; answers since the user's last message are restored even past this
_SHORT_RESULTS = 2000  # characters that an answer's results share, once the model has refused them as too long


class Memory:
    def __init__(self, store: Store, principal: Principal, request: ClientRequest, ttl: float) -> None:
        self.history: History = [request.unparsed]
        self.pending: list[Round] = []  # the earlier rounds since the user's last message, for deduplication
        self._principal = principal.for_session(request.root_session or request.session)
        self.records = MemoryRecords(store, self._principal, ttl)
        self._request = request
        self._restored: dict[PastAnswer, list[Round]] = {}  # newest first
        self._conversation: Conversation | None = None

    @property
    def rounds(self) -> list[Round]:
        return [part for part in self.history if isinstance(part, Round)]

    def history_with(self, rounds: Sequence[Round]) -> History:
        """The conversation as the model is to see it after this run's rounds."""
        return with_latest_images([*self.history, *rounds], self._principal.key.loop.max_images)

    async def conversation(self) -> Conversation:
        if self._conversation is None:
            request, is_named = self._request, self._principal.is_named
            self._conversation = await to_thread_if_large(len(request.body), Conversation, request, is_named)
        return self._conversation

    async def recall(self, *, look_up: bool, fails_on_outage: bool, tools: Mapping[str, Tool]) -> None:
        """Restore stored rounds into `history` and `pending`, and take the gateway's call ids out of `history`."""
        request = self._request
        look_up = look_up and request.has_answers and (request.has_calls or self.records.keeps_text(""))
        if not (look_up or request.has_gateway_ids):
            return
        conversation = await self.conversation()
        found = dict.fromkeys(reversed(conversation.answers), Found())
        if look_up:
            found |= await self.records.find_all(list(found), fails_on_outage)
        room = MAX_RESTORED
        for answer, record in found.items():
            room -= record.size
            if record.rounds and (room >= 0 or answer.is_pending):
                self._restored[answer] = record.rounds
        self.pending = [r for answer, rounds in reversed(self._restored.items()) if answer.is_pending for r in rounds]
        self.pending += _lost_writes(found, tools)
        if self._restored or request.has_gateway_ids:
            self.history = conversation.with_rounds(self._restored)

    def shed(self) -> bool:
        """Restore less, after the request proved too long. Returns False if nothing more can go.

        Older answers go first, then long results, then reads. The writes of the current task stay, since a model
        that does not see them would make them again in other words.
        """
        if not (self._restored and self._conversation):
            return False
        # The last answer's calls are current even after a user message, which frameworks add to carry a tool's image.
        last = self._conversation.answers[-1]
        current = {a: rounds for a, rounds in self._restored.items() if a.is_pending or (a is last and a.has_calls)}
        short = {answer: shortened(rounds, _SHORT_RESULTS) for answer, rounds in current.items()}
        writes = {answer: rounds for answer, rounds in short.items() if written_tools(rounds)}
        for less in (current, short, writes):
            if _size(less) < _size(self._restored):
                self._restored, self.history = less, self._conversation.with_rounds(less)
                return True
        return False

    async def keep(self, rounds: list[Round], text: str, returned: Sequence[ToolCall], token: str) -> None:
        """Store a finished run. Its client got `text`, the calls in `returned`, and `token` in server calls' ids."""
        if not returned and not self.records.keeps_text(token):
            return
        if returned and not returned[0].client_id:  # the calls passed through under the provider's ids
            if not (rounds[-1].response.provider_state or any(rounds[0].results)):
                return  # the client has all that there is to remember
            if not self._request.carries_call_ids:
                returned = [ToolCall("", call.name, call.arguments) for call in returned]
        fingerprint = (await self.conversation()).fingerprint(text, returned)
        rounds = [part for part in self.history_with(rounds)[len(self.history) :] if isinstance(part, Round)]
        try:
            await (self.records.save_calls if returned else self.records.save_text)(fingerprint, rounds, token)
        except StoreError:
            if returned and written_tools(rounds):
                raise  # or the follow-up might not know of the write


def _lost_writes(found: Mapping[PastAnswer, Found], tools: Mapping[str, Tool]) -> list[Round]:
    """Stands in for lost rounds since the user's last message: an `unknown` call to each tool that may have written."""
    lost = [answer for answer, record in found.items() if answer.is_pending and record.rounds is None]
    names = {name for answer in lost for name in found[answer].written}
    if any(may_have_written(answer.fingerprint.tag) for answer in lost):  # a tag does not say which tool wrote
        names = {name for name, tool in tools.items() if tool.writes}
    response = ModelResponse(calls=[ToolCall(name, name, "{}") for name in sorted(names)])
    return [Round(response, [ToolResult("unknown", "Its record is gone.") for _ in names])] if names else []


def _size(restored: Mapping[PastAnswer, list[Round]]) -> tuple[int, int, int]:
    """The number of answers, of images and of characters in results."""
    results = [result for rounds in restored.values() for round in rounds for result in round.results if result]
    return len(restored), sum(len(result.images) for result in results), sum(len(result.text) for result in results)
