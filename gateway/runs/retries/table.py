"""Decides what to do with a try, given the equal tries that came before it. No I/O.

A try is *marked* if its SDK says that it is a retry, and *named* if it says who it is for. Equal unnamed tries may be
different people's, so one is handed another's run only when nothing else is plausible. The first row that fits decides:

    An earlier try        marked, named   marked, unnamed      unmarked, named   unmarked, unnamed
    broke off             resume          resume or refuse     resume            refuse
    has a retry due       run             run                  run               run
    is running            follow          wait                 run               run
    was answered          replay          refuse               run               run

A retry is *due* when a try has failed before any write, with an error that SDKs retry. The next marked try is taken for
that retry, and runs afresh.

A try is listed only at its first write, so a retry can get there first, while the try that it repeats still waits for a
slow model. Each marked try that acts is therefore also listed as *overtaking*. When the original comes to its own
write, it finds an overtaking try that arrived after itself, and gives way.

A direct call is refused for a minute after an equal one broke off, named or not, and otherwise runs. Equal calls are
far more common than equal conversations, so none is ever taken for a retry.
"""

from typing import Literal, NamedTuple

from gateway.runs.retries.tries import EarlierTries, EarlierTry, NewTry

MARKED_WINDOW = 900  # seconds that a marked try looks back; the SDKs time out after 600, and retry only then
UNMARKED_WINDOW = 600
RETRY_GRACE = 60  # seconds within which a retry is expected


class RetryDecision(NamedTuple):
    action: Literal[
        "run",
        "take_due",  # run, using up the retry that was due
        "join",  # resume, follow or replay the run of `earlier`
        "give_way",  # join an overtaking try that no other has joined, or else run
        "wait",  # and then decide again
        "refuse",
    ]
    earlier: EarlierTry | None = None


_RUN, _REFUSE = RetryDecision("run"), RetryDecision("refuse")


def decide(new: NewTry, earlier: EarlierTries) -> RetryDecision:
    window = new.waited + (RETRY_GRACE if new.direct else MARKED_WINDOW if new.marked else UNMARKED_WINDOW)
    broken = [each for each in earlier.broken if each.age + each.record.backdated < window]
    if new.direct:
        return _REFUSE if broken else _RUN
    if new.took_due_retry:  # that was on its arrival; this is the second look, at its first write
        return _if_due_was_served(new, earlier) or _if_overtaken(new, earlier) or _RUN
    if broken:
        return _after_broken(new, earlier, broken)
    if not new.marked:
        return _if_overtaken(new, earlier) or _RUN
    if earlier.retry_due:
        return _if_due_was_served(new, earlier) or RetryDecision("take_due")
    if earlier.running and not new.named:
        return RetryDecision("wait")
    if others := earlier.running or earlier.answered:
        return _after_running_or_answered(new, earlier, _likeliest(new, others))
    return _RUN


def _after_broken(new: NewTry, earlier: EarlierTries, broken: list[EarlierTry]) -> RetryDecision:
    if new.named:
        return RetryDecision("join", _likeliest(new, broken))
    is_expected = len(broken) == 1 and broken[0].record.expects_retry and 0 <= broken[0].age < RETRY_GRACE
    may_retry_another = earlier.retry_due or earlier.rejected_at is not None
    return RetryDecision("join", broken[0]) if new.marked and is_expected and not may_retry_another else _REFUSE


def _after_running_or_answered(new: NewTry, earlier: EarlierTries, found: EarlierTry) -> RetryDecision:
    # A try that came after this one cannot be the one that it repeats. It may be a further retry, which has overtaken.
    has_overtaken = any(each.record.journal == found.record.journal for each in earlier.overtaking)
    is_unrelated = found.arrived_after(new.arrived) and not has_overtaken
    may_retry_another = earlier.rejected_at is not None and not found.arrived_after(earlier.rejected_at)
    return RetryDecision("join", found) if new.named and not (is_unrelated or may_retry_another) else _REFUSE


def _if_due_was_served(new: NewTry, earlier: EarlierTries) -> RetryDecision | None:
    """The retry that was due may have come before the failure was noted, and have run without using it up."""
    recent = new.waited + RETRY_GRACE
    if unexplained := [each for each in earlier.overtaking if each.record.unexplained and each.age < recent]:
        return RetryDecision("join", _likeliest(new, unexplained)) if new.named else _REFUSE
    return None


def _if_overtaken(new: NewTry, earlier: EarlierTries) -> RetryDecision | None:
    if later := [each for each in earlier.overtaking if each.arrived_after(new.arrived)]:
        clock_was_set_back = any(each.age < 0 for each in later)
        return RetryDecision("give_way") if new.named and not clock_was_set_back else _REFUSE
    return None


def _likeliest(new: NewTry, tries: list[EarlierTry]) -> EarlierTry:
    return next((each for each in tries if each.record.headers == new.headers), tries[0])
