"""Judges a run from what only the test knows: which tries belong to one intent, and for whom each write was made.

A wrong result is put down to one of the cases below only if its own tries show that case. Any other is a bug.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

REPEATED, FALSE_OK, SHARED, REFUSED = "Repeated writes", "False `ok`s", "Results shown to two people", "Refusals"
KINDS = (REPEATED, FALSE_OK, SHARED, REFUSED)

DECIDABLE = "Decidable"
# Cases in which the gateway cannot tell a retry from a new request.
SWALLOWED = "An unmarked retry of an answer lost unseen"
OWN_BROKEN_RUN = "A named user's new request after their own broke off"
NEVER_ARRIVED = "A marked retry whose first try had not arrived"
# Ambiguous cases in which the rules for retries pick the likelier reading.
NO_TRACE = "A marked retry whose first try ended, unrecorded, before any write"
TAKEN_FOR_DUE = "A marked retry taken for another's, which was due"
TAKEN_FOR_BROKEN = "A marked retry of an answer lost unseen, while another's run is broken"
CASES = (DECIDABLE, SWALLOWED, OWN_BROKEN_RUN, NEVER_ARRIVED, NO_TRACE, TAKEN_FOR_DUE, TAKEN_FOR_BROKEN)

NOT_SENT, UNSEEN = "never arrived", "dropped unseen"  # faults of a try


@dataclass
class Finding:
    kind: str
    case: str
    culprit: object  # the try
    equals: list  # all the intents with its user and words

    def __str__(self):
        tries = sorted((each for intent in self.equals for each in intent.tries), key=lambda each: each.start)
        return "\n  ".join([f"{self.kind} ({self.case}): {self.culprit.id}", *map(str, tries)])


def judge(intents):
    groups = defaultdict(list)
    for intent in intents:
        groups[intent.words, intent.user].append(intent)
    owners = {ticket: intent for intent in intents for ticket in intent.tickets}
    return [finding for equals in groups.values() for finding in _EqualIntents(equals, owners).findings()]


def bugs(findings):
    """The findings that no ambiguity excuses.

    A refusal is one if the request had a key. With a user it is too, unless a clock was set or an equal try got a 400.
    """

    def is_spared(finding):
        intent = finding.culprit.intent
        got_400 = any(made.status == 400 for each in finding.equals if not each.key for made in each.tries)
        return intent.key or (intent.user and not intent.clock_steps and not got_400)

    return [each for each in findings if each.case == DECIDABLE and (each.kind != REFUSED or is_spared(each))]


def table(findings):
    counts = Counter((finding.case, finding.kind) for finding in findings)
    rows = [["Case", *KINDS], ["---"] * 5, *([case, *(str(counts[case, kind]) for kind in KINDS)] for case in CASES)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _lost_unseen(made):
    return made.fault == UNSEEN or (made.lost and made.whole and not (_failed(made) or _broke_off(made)))


def _broke_off(made):
    return made.fault != NOT_SENT and (not made.whole or (made.error and made.error["code"] == 424))


def _failed(made):
    """Whether the try failed before any write, with an error that an SDK retries."""
    return made.whole and made.error and not (made.refused or _broke_off(made))


def _before(made):
    """The earlier tries of its intent that reached a gateway."""
    tries = made.intent.tries
    return [each for each in tries[: tries.index(made)] if each.fault != NOT_SENT]


class _EqualIntents:
    def __init__(self, intents, owners):
        self._intents, self._owners = intents, owners

    def findings(self):
        for intent in self._intents:
            for made in [each for each in intent.tries for _ in each.wrote][1:]:
                yield Finding(REPEATED, self._why_repeated(made), made, self._intents)
            foreign = [(made, self._owners[ticket]) for made in intent.tries for ticket in sorted(made.shown)]
            foreign = [(made, owner) for made, owner in foreign if owner is not intent]
            for made, owner in [pair for pair in foreign if pair[1].person != intent.person][:1]:
                yield Finding(SHARED, self._why_given(made, owner), made, self._intents)
            told_ok = [made for made in intent.tries if not made.lost and made.told_ok]
            if told_ok and not intent.tickets:
                case = self._why_given(*foreign[0]) if foreign else DECIDABLE
                yield Finding(FALSE_OK, case, told_ok[0], self._intents)
            if intent.ending == "refused":
                last = intent.tries[-1]
                is_stray = last.marked and not _before(last) and self._others(last)
                yield Finding(REFUSED, NEVER_ARRIVED if is_stray else DECIDABLE, last, self._intents)

    def _others(self, made):
        """The unkeyed tries of other intents that began before this one ended."""
        others = (intent for intent in self._intents if intent is not made.intent and not intent.key)
        return [each for intent in others for each in intent.tries if each.start < made.end]

    def _why_repeated(self, made):
        earlier = _before(made)
        if made.intent.key or len(made.wrote) > 1:
            return DECIDABLE
        if any(not retry.marked and any(map(_lost_unseen, _before(retry))) for retry in made.intent.tries):
            return SWALLOWED
        if any(each.delayed and each.wrote and each.fault == UNSEEN for each in earlier):
            return NEVER_ARRIVED
        unrelated = self._others(made) + [each for each in earlier if each.delayed]
        is_due = any(_failed(each) or _broke_off(each) for each in unrelated if not each.wrote)
        if is_due and any(map(_lost_unseen, earlier)):
            return TAKEN_FOR_DUE
        return self._why_its_run_was_taken(made)

    def _why_its_run_was_taken(self, made):
        """An intent whose run went to another is left with nothing to resume."""
        for each in self._others(made):
            if each.shown & set(made.intent.tickets) or (b':"unknown"' in each.reply and not each.wrote):
                return self._why_given(each, made.intent, onward=False)
        return DECIDABLE

    def _why_given(self, made, owner, onward=True):
        """Why a try was given the result of the owner's write."""
        intent, earlier = made.intent, _before(made)
        if intent.key or owner.key or owner not in self._intents:
            return DECIDABLE
        is_broken = any(_broke_off(each) or each.stopped_after for each in owner.tries)
        if intent.user and is_broken:
            return OWN_BROKEN_RUN
        if not made.marked or not (intent.user or is_broken):
            return DECIDABLE
        if all((each.marked or each.delayed) and not each.wrote for each in earlier):
            return NEVER_ARRIVED
        if any(map(_lost_unseen, earlier)):
            return TAKEN_FOR_BROKEN if is_broken else NO_TRACE
        if any(each.wrote for each in earlier):
            return self._why_its_run_was_taken(made) if onward else DECIDABLE
        if any(map(_broke_off, earlier)) or any(b"store_unavailable" in each.reply for each in earlier):
            return NO_TRACE
        strays = (each for each in self._others(made) if each.marked and not any(map(_failed, _before(each)[-1:])))
        return TAKEN_FOR_DUE if any(strays) else DECIDABLE
