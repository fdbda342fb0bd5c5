"""Compares what a run did with what its case expects, and describes each difference."""

import math
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from gateway.auth.grants import any_of
from gateway.config.yaml import Place
from gateway.evals.file import Expectations, ExpectedCall
from gateway.evals.results import Call
from gateway.tools.argument_errors import as_json, brief, place

_REFUSED = ("invalid", "denied", "limited")  # such a call would never have reached its API
_PLAIN_PUNCTUATION = str.maketrans("‘’“”‐–−", "''\"\"---")  # models write these where people type ' " and -


def differences(expect: Expectations, calls: Sequence[Call], answer: str, writes: Collection[str]) -> list[str]:
    """How the run differs from what is expected: empty if it passes. `writes` names the tools that write."""
    found = list(_call_differences(expect, calls, writes))
    is_forbidden = any_of(["*"] if expect.calls == [] else expect.no_calls)
    found += [f"should not have called {call}" for call in calls if is_forbidden(call.name)]
    text = _folded(answer)
    found += [f"the answer lacks {as_json(words)}" for words in expect.answer_contains if _folded(words) not in text]
    return found


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_PUNCTUATION).split())


def _call_differences(expect: Expectations, calls: Sequence[Call], writes: Collection[str]) -> Iterator[str]:
    wanted = expect.calls or []
    fitting = [[at for at, call in enumerate(calls) if _fits(each, call)] for each in wanted]
    matches = _largest_matching(fitting)
    spare = [call for at, call in enumerate(calls) if at not in matches]
    for index, each in enumerate(wanted):
        if index not in matches.values():
            yield _explain_missing(each, spare)
    if len(matches) < len(wanted):
        return
    if expect.in_order and not _is_ordered(fitting):
        yield f"the calls are not in the order {', '.join(each.name for each in wanted)}"
    listed_writes = {each.name for each in wanted if each.name in writes}
    for call in spare:
        if call.name in listed_writes and call.status not in (*_REFUSED, "duplicate"):
            yield f"also made the write {call}"


def _fits(wanted: ExpectedCall, call: Call) -> bool:
    is_made = call.name == wanted.name and call.status not in (*_REFUSED, "duplicate")
    return is_made and not any(_mismatches(wanted.arguments, call.arguments, ()))


def _explain_missing(wanted: ExpectedCall, spare: Sequence[Call]) -> str:
    attempts = [call for call in spare if call.name == wanted.name]
    if not attempts:
        return f"did not call {wanted.name}({as_json(wanted.arguments) if wanted.arguments else ''})"
    nearest = min(attempts, key=lambda call: len(list(_mismatches(wanted.arguments, call.arguments, ()))))
    mismatches = "; ".join(_mismatches(wanted.arguments, nearest.arguments, ()))
    if nearest.status in _REFUSED or not mismatches:
        return f"{wanted.name} was not sent ({nearest.status}): {brief(' '.join(nearest.result.split()), 300)}"
    return f"{wanted.name}: {mismatches}"


def _mismatches(wanted: object, got: object, path: Place) -> Iterator[str]:
    """Describes where `got` differs. A mapping may have more fields, and `null` matches an absent one."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        for name, value in wanted.items():
            if name in got or value is None:
                yield from _mismatches(value, got.get(name), (*path, name))
            else:
                yield f"{place((*path, name))} is missing, expected {as_json(value)}"
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        for index, pair in enumerate(zip(wanted, got, strict=True)):
            yield from _mismatches(*pair, (*path, index))
    elif wanted != got or isinstance(wanted, bool) != isinstance(got, bool):
        yield f"{place(path)} is {brief(as_json(got), 200)}, expected {brief(as_json(wanted), 200)}"


def _largest_matching(fitting: list[list[int]]) -> dict[int, int]:
    """Maps calls to the expectations that they meet, by bipartite matching: a greedy choice could leave one unmet."""
    matches: dict[int, int] = {}

    def assign(index: int, tried: set[int]) -> bool:
        for at in fitting[index]:
            if at not in tried:
                tried.add(at)
                if at not in matches or assign(matches[at], tried):
                    matches[at] = index
                    return True
        return False

    for index in range(len(fitting)):
        assign(index, set())
    return matches


def _is_ordered(fitting: list[list[int]]) -> bool:
    reached = -1.0
    for positions in fitting:
        reached = next((at for at in positions if at > reached), math.inf)
    return reached < math.inf
