"""Decides whether a request with no idempotency key is a retry, from the equal tries that came before it. No I/O.

A try is one HTTP request. It is *marked* if its SDK says that it is a retry, and *named* if it says who it is for.
Equal unnamed tries may be different people's, so one is handed another's run only when nothing else is plausible.
The first row that fits decides:

    An earlier try        marked, named   marked, unnamed      unmarked, named   unmarked, unnamed
    broke off             resume          resume or refuse     resume            refuse
    has a retry due       run             run                  run               run
    is running            follow          wait                 run               run
    was answered          replay          refuse               run               run

A direct call is refused for a minute after an equal one broke off, named or not, and otherwise runs. Equal calls are
far more common than equal conversations, so none is ever taken for a retry.
"""

from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.core.errors import CLIENT_LEFT, ApiError
from gateway.store.formats import FORMAT

MARKED_WINDOW = 900  # seconds; the SDKs time out after 600, and retry only then
UNMARKED_WINDOW = 600
RETRY_GRACE = 60  # seconds within which a retry is expected

TryKind = Literal["broken", "running", "answered"]


class Try(Struct):
    """A try that came to a write or an approval, as it is listed in the store."""

    journal: str = msgspec.field(name="slot")  # the name of its run's journal
    owner: str = ""  # its own id
    headers: dict[str, str] | None = None  # as in the run's head
    delay: float = 0  # seconds from its arrival until it was listed
    backdated: float = 0  # seconds from when its run first broke off until it was listed
    expects_retry: bool = True  # False if its client was told not to retry
    unexplained: bool = False  # it is marked, and ran without having found an earlier try or a due retry
    format: int = FORMAT


@dataclass(slots=True)
class Listed:
    entry: Try
    kind: TryKind
    age: float  # seconds since it was listed or its worker died; negative if the store's clock was set back
    index: str
    member: str
    read_at: float  # when `age` was read, on the event loop's clock

    @property
    def ended_at(self) -> float:
        """When its run first broke off or was answered, on the event loop's clock."""
        return self.read_at - max(0, self.age) - self.entry.backdated

    def arrived_after(self, moment: float) -> bool:
        return self.read_at - self.age - self.entry.delay > moment


@dataclass(slots=True)
class EarlierTries:
    broken: list[Listed] = field(default_factory=list)
    retry_due: bool = False  # a try failed before any write, and its retry has not come yet
    rejected: bool = False  # a try has just got an error that no SDK retries, but its client may not have heard it
    running: list[Listed] = field(default_factory=list)
    answered: list[Listed] = field(default_factory=list)
    # Marked tries that acted without having seen the try that they repeat, which may still be on its way to a write.
    overtaking: list[Listed] = field(default_factory=list)


@dataclass(slots=True)
class NewTry:
    marked: bool
    named: bool
    headers: dict[str, str]
    arrived: float  # on the event loop's clock
    waited: float = 0  # seconds since then
    direct: bool = False
    was_due: bool = False  # it is the retry of a try that failed before any write


Action = Literal["run", "run_as_due", "join", "join_once", "wait", "refuse"]


def decide(new: NewTry, earlier: EarlierTries) -> tuple[Action, Listed | None]:
    """`join` resumes, follows or replays the listed try. `join_once` joins an overtaking one that no other has."""
    window = new.waited + (RETRY_GRACE if new.direct else MARKED_WINDOW if new.marked else UNMARKED_WINDOW)
    broken = [each for each in earlier.broken if each.age + each.entry.backdated < window]
    if new.direct:
        return "refuse" if broken else "run", None
    if broken and not new.was_due:
        if new.named:
            return "join", _likeliest(new, broken)
        certain = len(broken) == 1 and broken[0].entry.expects_retry and 0 <= broken[0].age < RETRY_GRACE
        has_rival = earlier.retry_due or earlier.rejected
        return ("join", broken[0]) if new.marked and certain and not has_rival else ("refuse", None)
    if new.was_due or (new.marked and earlier.retry_due):
        # The due may be that of a retry which could not see it, and has run all the same.
        recent = new.waited + RETRY_GRACE
        if unexplained := [each for each in earlier.overtaking if each.entry.unexplained and each.age < recent]:
            return ("join", _likeliest(new, unexplained)) if new.named else ("refuse", None)
        if not new.was_due:
            return "run_as_due", None
    if new.marked and not new.was_due:
        if earlier.running and not new.named:
            return "wait", None
        if others := earlier.running or earlier.answered:
            found = _likeliest(new, others)
            is_newer = found.arrived_after(new.arrived) and all(
                found.entry.journal != each.entry.journal for each in earlier.overtaking
            )
            return ("join", found) if new.named and not is_newer else ("refuse", None)
    elif overtaking := [each for each in earlier.overtaking if each.arrived_after(new.arrived)]:
        return "join_once" if new.named and all(each.age >= 0 for each in overtaking) else "refuse", None
    return "run", None


def _likeliest(new: NewTry, tries: list[Listed]) -> Listed:
    return next((each for each in tries if each.entry.headers == new.headers), tries[0])


def invites_retry(error: ApiError) -> bool:
    """Whether an SDK sends the request again by itself."""
    if advice := error.headers.get("x-should-retry"):
        return advice == "true"
    return error.status >= 500 or error.status in (408, 409, 429, CLIENT_LEFT)


class PossibleDuplicate(ApiError):
    def __init__(self, header: str | None = None, *, overloaded: bool = False) -> None:
        if header:
            why = f"Its header '{header}' differs from that request's, so it may be another person's"
            advice = "If the header changes for one person, as a token does, name the user and list it in the "
            advice += "gateway's `transient_headers`."
        elif overloaded:
            why = "The gateway has just turned requests away unread, so it cannot tell whether this one is its retry"
            advice = "Requests that carry an Idempotency-Key are spared this."
        else:
            why = "The gateway cannot tell whether this one is its retry"
            advice = "Requests that name their `user` or carry an Idempotency-Key are spared this."
        message = (
            f"An equal request came to a write, which may already have happened. {why}. Nothing was sent. {advice}"
        )
        super().__init__(424, message, code="possible_duplicate", headers={"x-should-retry": "false"})
