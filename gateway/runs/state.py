"""Every state of a run, and every change to it. No I/O.

A run is a small head and a log. The head says who owns the run and how it stands, and is replaced on each save. The
log says what happened, and only grows: the model's responses, and the result of each tool call. Applying the log in
order rebuilds the rounds, so a replica that resumes or follows a run holds exactly what its owner held.

A write is logged twice: as `unknown` before it is sent, and with its real result after. Whoever takes over a run
therefore knows every write that may have been made.

                 hold                          finish
    waiting <------------- running ----------------------------> done
       |    ------------->  |   ^
       |       release      |   | resume (also from running and waiting, once the owner is dead)
       |                    v   |
       +---------------> failed, cancelled
              stop
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from gateway.core.messages import ModelResponse, Round, ToolCall, ToolResult
from gateway.store.formats import FORMAT

RunStatus = Literal["running", "waiting", "done", "failed", "cancelled"]

# A call's place in the tree of calls: its round (from 1) and its position in it, after the path of the call that
# started its loop, if any.
CallPath = tuple[int, ...]

_TRANSITIONS: dict[RunStatus, tuple[RunStatus, ...]] = {
    "running": ("running", "waiting", "done", "failed", "cancelled"),
    "waiting": ("running", "waiting", "failed", "cancelled"),
    "failed": ("running",),
    "cancelled": ("running",),
    "done": (),
}


class Head(Struct):
    id: str  # the idempotency keys and approvals of the run's calls are derived from it
    format: int = FORMAT
    status: RunStatus = "running"
    owner: str = ""  # the only try that may change the run
    fingerprint: str = ""  # of the request's body
    headers: dict[str, str] | None = None  # digests of the forwarded headers that identify the caller
    envelope: tuple[str, str, int] = ("", "", 0)  # the answer's id, model and time, which a replay repeats
    awaiting: list[tuple[CallPath, str]] = []  # the calls that await an approval, with its id
    asked_approval: bool = False
    length: int = 0  # of the log

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "waiting")


class Responded(Struct, tag="round"):
    response: ModelResponse
    parent: CallPath = ()


class CallEnded(Struct, tag="result"):
    path: CallPath
    result: ToolResult | None  # None takes back the `unknown` of a write that was not sent after all
    whole: str = ""  # in the store: the record that has all of a result which was shortened


LogEntry = Responded | CallEnded


class RunState:
    def __init__(self, head: Head) -> None:
        self.head = head
        self.log: list[LogEntry] = []
        self.rounds: list[Round] = []
        self._loops: dict[CallPath, list[Round]] = {(): self.rounds}
        self.calls: set[CallPath] = set()  # all that have started, at any depth, which is what `max_calls` counts
        self.in_doubt: set[CallPath] = set()  # those whose latest result is `unknown`
        # Where in the log each write began and ended, in the order of their ends.
        self.write_spans: dict[CallPath, tuple[int, int]] = {}

    @property
    def write_count(self) -> int:
        """How many writes were made, or may have been."""
        return len(self.write_spans)

    @property
    def must_not_restart(self) -> bool:
        """Whether starting the request afresh could repeat a write or ask for an approval twice."""
        return bool(self.write_spans) or self.head.asked_approval

    @property
    def had_tools(self) -> bool:
        """Whether a stored run had server tools. One without is stored only when done, and no call has a result."""
        return bool(self.rounds) and (self.head.status != "done" or any(self.rounds[0].results))

    def rounds_under(self, parent: CallPath) -> list[Round]:
        """The rounds of the loop that the call at `parent` started; for (), the run's own."""
        return self._loops.setdefault(parent, [])

    def has_rounds_under(self, parent: CallPath) -> bool:
        return bool(self._loops.get(parent))

    def call_at(self, path: CallPath) -> tuple[ToolCall, ToolResult | None]:
        round = self._round_of(path)
        return round.response.calls[path[-1]], round.results[path[-1]]

    def writes_under(self, parent: CallPath) -> list[tuple[ToolCall, ToolResult]]:
        """The calls that wrote or are in doubt, at any depth under the call at `parent`."""
        if not self.has_rounds_under(parent):
            return []
        paths = (*self.write_spans, *sorted(self.in_doubt.difference(self.write_spans)))
        calls = (self.call_at(path) for path in paths if path[: len(parent)] == parent and path != parent)
        return [(call, result) for call, result in calls if result]

    def results(self) -> Iterator[ToolResult]:
        """Of all calls that have one, at any depth."""
        return (result for rounds in self._loops.values() for round in rounds for result in round.results if result)

    def tools_read(self, before: CallPath | None = None) -> set[str]:
        """The tools whose results a model of this run, at any depth, may have seen when it made the call `before`."""
        own = self._round_of(before) if before else None
        return tools_read(round for rounds in self._loops.values() for round in rounds if round is not own)

    # The log

    def add_round(self, response: ModelResponse, parent: CallPath = ()) -> None:
        self.apply(Responded(response, parent))

    def set_result(self, path: CallPath, result: ToolResult | None) -> None:
        if self._round_of(path).results[path[-1]] is not result:
            self.apply(CallEnded(path, result))

    def apply(self, entry: LogEntry) -> None:
        """Add an entry to the log, and update all that is derived from it."""
        self.log.append(entry)
        if isinstance(entry, Responded):
            self.rounds_under(entry.parent).append(Round(entry.response, [None] * len(entry.response.calls)))
            if entry.parent:
                self.calls.add(entry.parent)
            return
        path, result, at = entry.path, entry.result, len(self.log)
        self._round_of(path).results[path[-1]] = result
        self.calls.add(path)
        start, _ = self.write_spans.pop(path, (at, at))
        if result and result.write:
            self.write_spans[path] = start, at
        if result and result.status == "unknown":
            self.in_doubt.add(path)
        else:
            self.in_doubt.discard(path)

    # Transitions

    def hold(self, path: CallPath, approval_id: str) -> None:
        """The call begins to wait for an approval."""
        self._move_to("waiting")
        self.head.awaiting.append((path, approval_id))
        self.head.asked_approval = True

    def release(self, path: CallPath) -> None:
        self.head.awaiting = [held for held in self.head.awaiting if held[0] != path]
        self._move_to("waiting" if self.head.awaiting else "running")

    def finish(self) -> None:
        self._move_to("done")

    def stop(self, status: Literal["failed", "cancelled"]) -> None:
        self._move_to(status)

    def resume(self, owner: str) -> None:
        """Give the run a new owner. One that is done stays so, and has only its answer left to deliver."""
        self.head.owner, self.head.awaiting = owner, []
        if self.head.status != "done":
            self._move_to("running")

    def _move_to(self, status: RunStatus) -> None:
        if status not in _TRANSITIONS[self.head.status]:
            raise RuntimeError(f"a run that is {self.head.status} cannot become {status}")
        self.head.status = status

    def _round_of(self, path: CallPath) -> Round:
        return self._loops[path[:-2]][path[-2] - 1]


def tools_read(rounds: Iterable[Round]) -> set[str]:
    """The tools whose API may have answered in these rounds. An error's text counts, and so does a queued call."""
    pairs = (pair for round in rounds for pair in round.answered())
    return {call.name for call, result in pairs if result.status not in ("invalid", "denied", "limited")}
