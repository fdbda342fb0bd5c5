"""What a run takes from its conversation's earlier turns, and leaves for later ones."""

from collections.abc import Sequence

from gateway.agent.context import RunContext
from gateway.agent.subagent_writes import add_write_notes
from gateway.core.messages import ToolCall
from gateway.execution.approvals.results import refresh_queued
from gateway.memory.memory import Memory
from gateway.memory.reads import ReadNotes
from gateway.runs.state import tools_read
from gateway.tools.kept_results import with_reading_note


class EarlierTurns:
    """Two things pass between turns: the rounds that the client never saw, and the names of the tools read so far."""

    def __init__(self, context: RunContext, memory: Memory, remembers: bool) -> None:
        self._context = context
        self._memory = memory
        self._remembers = remembers
        self._reads: ReadNotes | None = None

    async def recall(self) -> None:
        context, services, memory = self._context, self._context.services, self._memory
        tools = context.agent.toolset.reachable
        await memory.recall(look_up=self._remembers, fails_on_outage=services.fails_on_outage, tools=tools)
        if rounds := memory.rounds:
            queued = [result for round in rounds for _, result in round.answered() if result.status == "queued"]
            await refresh_queued(services, context.call_context, rounds)
            for result in queued:
                if result.kept:
                    result.text = with_reading_note(result, context.tools.read_tool.name).text
            add_write_notes(rounds)
        if services.tracks_reads and self._remembers:
            await self._recall_reads()

    async def keep(self, client_calls: Sequence[ToolCall]) -> None:
        """Store both for the next turn, once the run has its answer."""
        context, encoder, state = self._context, self._context.encoder, self._context.ownership.state
        hides_something = len(state.rounds) > 1 or any(state.rounds[-1].results) or client_calls
        if self._remembers and hides_something:
            token = context.call_ids.token if encoder.shows_server_calls and context.call_ids.issued else ""
            await self._memory.keep(state.rounds, encoder.text, client_calls, token)
        if self._reads and (read_earlier := context.call_context.read_earlier) is not None:
            await self._reads.keep(read_earlier | state.tools_read(), encoder.text, client_calls)

    async def _recall_reads(self) -> None:
        """For `approval.after`."""
        context, services, memory = self._context, self._context.services, self._memory
        conversation = await memory.conversation()
        self._reads = ReadNotes(services.store, context.principal, conversation, services.config.memory.ttl)
        read = await self._reads.recall(context.request.messages)
        context.call_context.read_earlier = None if read is None else read | tools_read(memory.rounds)
