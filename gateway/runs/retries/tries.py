"""What is known of a try, which is one HTTP request. Moments are on the event loop's clock, and spans in seconds."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.store.formats import FORMAT

TryKind = Literal["broken", "running", "answered"]


@dataclass(slots=True)
class NewTry:
    """The try that is to be judged."""

    marked: bool  # its SDK says that it is a retry
    named: bool  # it says which end user or session it is for
    headers: dict[str, str]  # digests of the forwarded headers that identify the caller
    arrived: float
    waited: float = 0  # since it arrived
    direct: bool = False  # a tool call with no model
    took_due_retry: bool = False  # it has been matched with a try that failed before any write


class TryRecord(Struct):
    """The stored form of a try that came to a write or an approval."""

    journal: str = msgspec.field(name="slot")  # the name of its run's journal
    owner: str = ""  # its own id, which that journal names for as long as the try owns the run
    headers: dict[str, str] | None = None
    delay: float = 0  # from its arrival until it was listed
    backdated: float = 0  # from when its run first broke off until it was listed
    expects_retry: bool = True  # False if its client was told not to retry
    unexplained: bool = False  # it is marked, but ran without finding an earlier try or a due retry
    format: int = FORMAT


@dataclass(slots=True)
class EarlierTry:
    """A record, as it was read from one of the store's lists."""

    record: TryRecord
    kind: TryKind
    age: float  # since it was listed or its worker died; negative if the store's clock was set back
    index: str  # with `member`, where the store has it
    member: str
    read_at: float

    @property
    def ended_at(self) -> float:
        """When its run first broke off or was answered."""
        return self.read_at - max(0, self.age) - self.record.backdated

    def arrived_after(self, moment: float) -> bool:
        return self.read_at - self.age - self.record.delay > moment


@dataclass(slots=True)
class EarlierTries:
    """All that the store has of the other tries with the same caller and body."""

    broken: list[EarlierTry] = field(default_factory=list)
    running: list[EarlierTry] = field(default_factory=list)
    answered: list[EarlierTry] = field(default_factory=list)
    overtaking: list[EarlierTry] = field(default_factory=list)  # see table.py
    retry_due: bool = False  # a try failed before any write, and its SDK's retry has not come yet
    # When a try last failed with an error that no SDK retries. Its client retries all the same if the error got lost.
    rejected_at: float | None = None
