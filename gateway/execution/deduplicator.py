"""Deduplication within one run and its sub-agents: equal calls, writes that were already made, and writes in doubt."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from gateway.core.messages import SUCCEEDED, Round, ToolResult, with_nested
from gateway.execution.call import ServerCall
from gateway.runs.ownership import Ownership
from gateway.runs.state import CallPath
from gateway.tools.tool import Refused, Tool

_SETS_STATE = ("PUT ", "PATCH ", "DELETE ")
_WRITTEN = ("ok", "duplicate")  # a write is a `duplicate` if it joined an equal call's approval, and that one succeeded


class _Write(NamedTuple):
    """A write that was made, or may have been."""

    tool: str
    result: ToolResult
    raced: bool = False  # it was sent beside another, so the API may have taken them in either order
    unordered: bool = False  # an earlier request's sub-agents wrote side by side, and their order was not stored


class CallDeduplicator:
    """Serves all the loops of one run. Writes that have ended are read from the run's log, with earlier tries' too.

    A call waits only for calls that began before it, so branches cannot deadlock.
    """

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._calls: dict[CallPath, ServerCall] = {}  # in the order in which they began
        self._earlier_writes: list[_Write] = []
        self._earlier_doubts: set[str] = set()

    def restart(self, earlier_rounds: Iterable[Round]) -> None:
        """Before a run's first round. `earlier_rounds` are those of other requests since the user's last message."""
        self._calls, self._earlier_writes, self._earlier_doubts = {}, [], set()
        for round in earlier_rounds:
            self._earlier_writes += _writes_in(round)
            for part in with_nested([round]):
                self._earlier_doubts.update(call.name for call, result in part.answered() if result.status == "unknown")

    def add(self, call: ServerCall) -> None:
        self._calls[call.path] = call

    def remove(self, call: ServerCall) -> None:
        del self._calls[call.path]

    async def earlier_result(self, call: ServerCall, tool: Tool) -> ToolResult | None:
        """Wait for the calls that must come first. Returns the result to give if the call is not to be sent."""
        siblings, ahead = self._calls_ahead(call)
        if tool.service.sequential:
            for other in ahead:
                if other.tool and other.tool.service.service == tool.service.service:
                    await other.wait()
        if not tool.config.dedupe:
            return None
        # A read is shared only within its round: another loop's may have begun before a write that this one has seen.
        if equal := _equal_call(call, tool, ahead if tool.writes else siblings):
            await equal.wait()
            # A write that succeeded is judged below, with those of earlier rounds.
            if equal.result and not (tool.writes and equal.result.status in _WRITTEN):
                return _shared_result(equal.result)
        if not tool.writes:
            return None
        if sets_state(tool) and self._was_made_before(call, siblings, ahead):
            for other in ahead:  # which write is the latest is known only once these have ended
                if other.tool and other.tool.writes:
                    await other.wait()
        return _as_repeat(call, tool, self._writes_before(call, siblings))

    def check_doubt(self, tool: Tool) -> None:
        """Raise Refused if an earlier call to the tool may or may not have happened."""
        state, is_in_doubt = self._ownership.state, tool.name in self._earlier_doubts
        for path in state.in_doubt:
            is_in_doubt |= self._has_ended(path) and state.call_at(path)[0].name == tool.name
        if is_in_doubt:
            raise Refused(
                "denied",
                f"Not sent: an earlier call to {tool.name} may or may not have happened, so the tool is closed for "
                "this request. Check with a read if you can, and tell the user.",
            )

    def check_order(self, call: ServerCall, tool: Tool) -> None:
        """Raise Refused if the call would overtake a queued one of its round and service."""
        for other in self._calls_ahead(call)[0]:
            if other.is_queued and other.model_call.name in tool.service.tools:
                raise Refused(
                    "denied",
                    f"Not sent: it had to follow {other.model_call.name}, which was waiting for approval. "
                    "Make this call again if it is still needed.",
                )

    def _calls_ahead(self, call: ServerCall) -> tuple[list[ServerCall], list[ServerCall]]:
        """`siblings`: the earlier calls of its round. `ahead`: those, and other loops' unfinished earlier calls."""
        siblings, ahead = [], []
        for other in self._calls.values():
            if other is call:
                break
            if is_own := other.path[:-1] == call.path[:-1]:
                siblings.append(other)
            if is_own or not other.finished:
                ahead.append(other)
        return siblings, ahead

    def _was_made_before(self, call: ServerCall, siblings: list[ServerCall], ahead: list[ServerCall]) -> bool:
        return any(other.signature == call.signature for other in ahead) or any(
            write.result.write == call.signature for write in self._writes_before(call, siblings)
        )

    def _writes_before(self, call: ServerCall, siblings: list[ServerCall]) -> list[_Write]:
        """The ended writes of other rounds in the order of their ends, and then those of its own in the model's."""
        state, writes, latest_end = self._ownership.state, self._earlier_writes.copy(), -1
        for path, (start, end) in state.write_spans.items():
            made, result = state.call_at(path)
            if result and path[:-1] != call.path[:-1] and self._has_ended(path):
                writes.append(_Write(made.name, result, raced=start < latest_end))
                latest_end = end
        ended = (each for each in siblings if each.finished)
        return writes + [
            _Write(each.model_call.name, each.result) for each in ended if each.result and each.result.write
        ]

    def _has_ended(self, path: CallPath) -> bool:
        """The log cannot say this, since it has a write in flight as `unknown` too."""
        return path not in self._calls or self._calls[path].finished


def sets_state(tool: Tool) -> bool:
    """Whether only the latest of its writes counts, so that an equal one is no repeat once another has come between."""
    return tool.service.sequential or tool.config.request.startswith(_SETS_STATE)


def _writes_in(round: Round) -> list[_Write]:
    """The writes of a round from memory, and of its sub-agents. Memory does not say which of them overlapped."""
    loops = with_nested([round])
    by_loop = [[(call.name, result) for call, result in loop.answered() if result.write] for loop in loops]
    writes, writers = [write for loop in by_loop for write in loop], sum(map(bool, by_loop))
    return [_Write(tool, result, raced=len(writes) > 1, unordered=writers > 1) for tool, result in writes]


def _equal_call(call: ServerCall, tool: Tool, ahead: list[ServerCall]) -> ServerCall | None:
    """An equal call before this one, with nothing between them that could give this one another meaning."""
    for other in reversed(ahead):
        if other.signature == call.signature:
            return other
        if other.tool and sets_state(tool) and _may_change(other.tool, tool):
            return None
    return None


def _may_change(between: Tool, tool: Tool) -> bool:
    """Whether a call to `between` may change what the next call to `tool` does or finds."""
    if tool.writes:
        return between.writes
    return tool.service.sequential and between.service.service == tool.service.service


def _shared_result(first: ToolResult) -> ToolResult:
    """The result of a call that is not sent, because an equal one has just ended with `first`."""
    if first.status == "queued":
        return msgspec.structs.replace(first)
    if first.status in SUCCEEDED:
        return ToolResult("duplicate", first.text, first.images)
    preface = "Not sent: this is the same as an earlier call in this turn, which did not succeed:\n"
    return ToolResult(first.status, first.text if first.text.startswith(preface) else preface + first.text)


def _as_repeat(call: ServerCall, tool: Tool, writes: list[_Write]) -> ToolResult | None:
    """The result for a call that repeats one of these writes. One that sets a state repeats only the latest."""
    made = [at for at, write in enumerate(writes) if write.result.write == call.signature]
    if not made or (last := writes[made[-1]]).result.status not in _WRITTEN:
        return None
    since = [write.tool for write in writes[made[-1] + 1 :]]
    may_not_be_latest = since or last.unordered or (last.raced and not tool.service.sequential)
    if sets_state(tool) and may_not_be_latest:
        return None
    between = f" These writes came between: {', '.join(since)}." if since else ""
    return ToolResult(
        "duplicate",
        f"Not repeated: this same call already succeeded, so it was not sent again.{between} If it must happen "
        f"again, tell the user that it has not. The earlier result was:\n{last.result.text}",
    )
