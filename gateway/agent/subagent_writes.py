"""The writes made inside a sub-agent, which its result carries for the conversation's later requests."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.core.messages import ModelResponse, Round, ToolCall, ToolResult

_SHOWN = 500  # characters that are kept of each write's arguments, and of its result


def with_writes(result: ToolResult, writes: list[tuple[ToolCall, ToolResult]], last: ModelResponse) -> ToolResult:
    """A sub-agent's result, with its writes attached and a note on those that are in doubt or queued.

    If its `last` response is no whole answer, the note has all of them, or its caller would hand out the task again.
    """
    calls = [ToolCall(call.id, call.name, _cut(call.arguments)) for call, _ in writes]
    nested = Round(ModelResponse(calls=calls), [replace(each, text=_cut(each.text), images=[]) for _, each in writes])
    if last.text and last.finish == "stop":
        unsettled = [(call, each) for call, each in nested.answered() if each.status in ("unknown", "queued")]
        note = _note("These of the agent's writes are not settled", unsettled)
    else:
        note = _note("The agent's writes, which must not be repeated", nested.answered())
    return replace(result, text=result.text + note, nested=nested)


def add_write_notes(rounds: Iterable[Round]) -> None:
    """Add to each restored result of a sub-agent how its writes stand now, in place."""
    for round in rounds:
        for _, result in round.answered():
            if result.nested:
                result.text += _note("The agent's writes, as they stand now", result.nested.answered())


def _note(title: str, writes: Iterable[tuple[ToolCall, ToolResult]]) -> str:
    lines = "".join(f"\n- {call.name} {call.arguments}: {result.status}. {result.text}" for call, result in writes)
    return f"\n\n[{title}:{lines}]" if lines else ""


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
