"""What a run takes from its conversation's earlier turns, and leaves for later ones."""

from collections.abc import Sequence

from gateway.agent.context import RunContext
from gateway.agent.subagent_writes import add_write_notes
from gateway.core.messages import ToolCall
from gateway.execution.approvals.results import refresh_queued
from gateway.memory.conversation_ids import ConversationIds
from gateway.memory.memory import Memory
from gateway.memory.reads import ReadNotes
from gateway.runs.state import tools_read
from gateway.tools.tool import ConversationRef


class EarlierTurns:
    """Three things pass between turns: the hidden rounds, the tools read so far, and the conversation's id."""

    def __init__(self, context: RunContext, memory: Memory, remembers: bool) -> None:
        self._context = context
        self._memory = memory
        self._remembers = remembers
        self._reads: ReadNotes | None = None
        self._ids: ConversationIds | None = None

    async def recall(self) -> None:
        context, services, memory = self._context, self._context.services, self._memory
        tools = context.agent.toolset.reachable
        await memory.recall(look_up=self._remembers, needs_store=services.needs_store, tools=tools)
        if rounds := memory.rounds:
            await refresh_queued(services, context.call_context, rounds)
            add_write_notes(rounds)
        if services.tracks_reads and self._remembers:
            await self._recall_reads()
        if not context.principal.is_named and services.catalog.has_caller_sessions:
            await self._recall_id()

    def follow_run(self) -> None:
        """The request has joined another try's run, after which a new conversation is named."""
        if self._ids:
            self._context.call_context.conversation = self._ids.ref(self._context.ownership.state)

    async def keep(self, client_calls: Sequence[ToolCall]) -> None:
        """Store all three for the next turn, once the run has its answer."""
        context, encoder, state = self._context, self._context.encoder, self._context.ownership.state
        hides_something = len(state.rounds) > 1 or any(state.rounds[-1].results) or client_calls
        if self._remembers and hides_something:
            token = context.call_ids.token if encoder.shows_server_calls and context.call_ids.issued else ""
            await self._memory.keep(state.rounds, encoder.text, client_calls, token)
        if self._reads and (read_earlier := context.call_context.read_earlier) is not None:
            await self._reads.keep(read_earlier | state.tools_read(), encoder.text, client_calls)
        if self._ids:
            await self._ids.keep(state, encoder.text, client_calls)

    async def _recall_reads(self) -> None:
        """For `approval.after`."""
        context, services, memory = self._context, self._context.services, self._memory
        conversation = await memory.conversation()
        self._reads = ReadNotes(services.store, context.principal, conversation, services.config.memory.ttl)
        read = await self._reads.recall(context.request.messages)
        context.call_context.read_earlier = None if read is None else read | tools_read(memory.rounds)

    async def _recall_id(self) -> None:
        """Keeps its MCP sessions apart from those of the key's other unnamed users."""
        context = self._context
        if session := context.request.session:
            context.call_context.conversation = ConversationRef(f"session:{session}")
        elif self._remembers:
            self._ids = ConversationIds(context.services.store, context.principal, await self._memory.conversation())
            await self._ids.recall()
            self.follow_run()
