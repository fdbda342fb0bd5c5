"""Stores the rounds behind an answer, under a part of its `Fingerprint`, and finds them again.

An answer in text is stored under its words. One that calls the client's tools is stored under its tag, or for lack of
one, its provider's ids or its words. Some frameworks rewrite call ids, which loses the tag, so such an answer leaves
two more records: a link from its words to its tag, for a named end user only; and under each of its steps, the names of
the tools that wrote. Those names are never evicted, since nothing else would then stop a repeated write.
"""

import asyncio
from collections.abc import Sequence
from itertools import product

import msgspec
from msgspec import Struct

from gateway.auth.principal import Principal
from gateway.core.call_ids import may_have_written
from gateway.core.digest import digest
from gateway.core.messages import ModelResponse, Round, ToolResult, with_nested
from gateway.memory.conversation import MAX_ANSWERS, Fingerprint, PastAnswer
from gateway.runs.journal import shortened_result
from gateway.store.base import Store, StoreError
from gateway.store.formats import FORMAT, read_stored

MAX_STORED = 256 << 10  # bytes, for an answer in text; one that calls the client is stored whole
_MAX_PENDING = 1024  # answers since the user's last message that are checked for writes
_MAX_RUNS = 4  # stored under one name; two are enough to know that neither may be restored
_CALLS_TTL = 24 * 3600  # for the rounds of an answer that calls the client
_WRITTEN_TTL = 30 * 24 * 3600  # for records that say only whether a run wrote
_FOR_PROVIDER = ("upstream", "model", "text", "calls", "finish", "provider_state")  # the rest was for the client


class _Stored(Struct):
    rounds: list[Round]
    format: int = FORMAT
    tag: str = ""  # for a link: the rounds are stored under this tag


class Found(Struct):
    rounds: list[Round] | None = None  # None if the run is not known, and empty if it hid nothing
    size: int = 0  # bytes
    written: list[str] = []  # for an unknown run: the tools that wrote in the runs that it may be


class MemoryRecords:
    def __init__(self, store: Store, principal: Principal, text_ttl: float) -> None:
        self.saved_at: tuple[str, str] | None = None  # the index and member that hold this run's rounds
        self._store = store
        self._principal = principal
        self._text_ttl = text_ttl

    def keeps_text(self, run_token: str) -> bool:
        """Whether an answer in text is remembered. That takes something that tells its end user from others."""
        return bool(self._text_ttl and (self._principal.user or run_token))

    async def save_text(self, fingerprint: Fingerprint, rounds: list[Round], run_token: str) -> None:
        value = _encoded(rounds)
        if len(value) > MAX_STORED:
            value = _encoded(shortened(rounds, MAX_STORED // 4))
        if len(value) <= MAX_STORED:
            self.saved_at = self._text_index(fingerprint, run_token), _member(rounds, run_token)
            await self._enter(*self.saved_at, value, self._text_ttl)

    async def save_calls(self, fingerprint: Fingerprint, rounds: list[Round], run_token: str) -> None:
        tag, saves = fingerprint.tag, []
        index = self._index(tag or fingerprint.provider_ids or fingerprint.words)
        if len(rounds) > 1 or any(rounds[-1].results) or rounds[-1].response.provider_state:
            self.saved_at = index, _member(rounds, run_token)
            saves.append(self._enter(*self.saved_at, _encoded(rounds), _CALLS_TTL))
        elif may_have_written(tag):  # the tag was sent before it was known that nothing would be written
            saves.append(self._enter(index, f":{run_token}", _encoded([]), _WRITTEN_TTL))
        if tag and self._principal.user:
            link = msgspec.json.encode(_Stored([], tag=tag))
            saves.append(self._enter(self._index(fingerprint.words), f"{tag}:{run_token}", link, _CALLS_TTL))
        for name, step in product(written_tools(rounds), fingerprint.steps):
            saves.append(self._store.enter(self._written_index(step), name, b"1", _WRITTEN_TTL))
        await asyncio.gather(*saves)

    async def find_all(self, answers: list[PastAnswer], fails_on_outage: bool) -> dict[PastAnswer, Found]:
        """What is stored of these answers, which are given newest first."""
        found = {each: Found(each.rounds, len(msgspec.json.encode(each.rounds))) for each in answers if each.rounds}
        # One answer for each tag, so that a history which repeats a tag does not multiply what is read and sent.
        distinct = {each.fingerprint.tag or each: each for each in answers}.values()
        wanted = [each for each in distinct if not each.rounds and (each.has_calls or self.keeps_text(each.run_token))]
        lookups = {each: self._find(each) for each in wanted[:MAX_ANSWERS]}
        for each in wanted[MAX_ANSWERS:_MAX_PENDING]:  # these get one read each, for the sake of their writes
            if each.is_pending and each.has_calls:
                lookups[each] = self._find(each) if each.fingerprint.tag else self._find_written(each)
        try:
            found.update(zip(lookups, await asyncio.gather(*lookups.values()), strict=True))
        except StoreError:
            # A new question can do without the past. A follow-up needs the first half of its run.
            if fails_on_outage and any(each.has_calls and each.is_pending for each in wanted):
                raise
        return found

    async def _find(self, answer: PastAnswer) -> Found:
        fingerprint, run_token = answer.fingerprint, answer.run_token
        if not answer.has_calls:
            return await self._read(self._text_index(fingerprint, run_token), run_token)
        if fingerprint.tag:
            return await self._read(self._index(fingerprint.tag), run_token)
        by_ids, by_words, by_step = await asyncio.gather(
            self._read(fingerprint.provider_ids and self._index(fingerprint.provider_ids), run_token),
            self._read(self._index(fingerprint.words), run_token),
            self._find_written(answer),
        )
        if by_ids.rounds is not None:
            return by_ids
        rounds = by_words.rounds
        # Equal words do not make unnamed end users the same person, so they bring back no tool's result.
        if rounds is not None and (self._principal.user or not any(any(round.results) for round in rounds)):
            return by_words
        return Found(written=[*by_step.written, *by_words.written, *written_tools(rounds or ())])

    async def _find_written(self, answer: PastAnswer) -> Found:
        step = min(answer.fingerprint.steps)  # any will do, since each has the same names
        entries = await self._store.entries(self._written_index(step)) if answer.is_pending else []
        return Found(written=[entry.member for entry in entries])

    async def _read(self, index: str, run_token: str) -> Found:
        """The run that is stored in an index, if exactly one fits."""
        entries = await self._store.entries(index) if index else []
        values = {entry.member.partition(":")[0]: entry.value for entry in entries if entry.member.endswith(run_token)}
        runs = [read_stored(value, _Stored) for value in values.values()]
        if len(runs) != 1:
            return Found(written=[name for run in runs for name in written_tools(run.rounds)])
        if runs[0].tag:
            return await self._read(self._index(runs[0].tag), run_token)
        return Found(runs[0].rounds, sum(map(len, values.values())))

    def _enter(self, index: str, member: str, value: bytes, ttl: float) -> asyncio.Future[None]:
        return self._store.enter(index, member, value, ttl, _MAX_RUNS, content=True)

    def _index(self, name: str, run_token: str = "") -> str:
        return f"memory:{digest(self._principal.scope, name, run_token)}"

    def _text_index(self, fingerprint: Fingerprint, run_token: str) -> str:
        # Unnamed end users of one key are told apart only by the run token that they send back.
        return self._index(fingerprint.words, "" if self._principal.user else run_token)

    def _written_index(self, step: str) -> str:
        # Not by scope: a forwarded header that changes before the follow-up must not hide the write.
        return f"memory:{digest(self._principal.id, 'written', step)}"


def written_tools(rounds: Sequence[Round]) -> set[str]:
    """The tools with which these rounds wrote, or may have."""
    return {call.name for round in with_nested(rounds) for call, result in round.answered() if result.write}


def shortened(rounds: list[Round], length: int) -> list[Round]:
    """The rounds without images, and with results that share `length` characters."""
    share = length // max(1, sum(len(round.results) for round in rounds))
    return [Round(round.response, [result and _cut(result, share) for result in round.results]) for round in rounds]


def _cut(result: ToolResult, length: int) -> ToolResult:
    nested = result.nested and shortened([result.nested], length)[0]
    return shortened_result(msgspec.structs.replace(result, nested=nested), length)


def _member(rounds: list[Round], run_token: str) -> str:
    """A run's name in an index. Runs that differ only in their calls' ids have the same first part."""
    made = [(each.response.text, [(call.name, call.arguments) for call in each.response.calls]) for each in rounds]
    results = [r and (r.text, r.images, r.approval) for each in with_nested(rounds) for r in each.results]
    return f"{digest(made, results)}:{run_token}"


def _encoded(rounds: list[Round]) -> bytes:
    kept = [Round(ModelResponse(**{n: getattr(r.response, n) for n in _FOR_PROVIDER}), r.results) for r in rounds]
    return msgspec.json.encode(_Stored(kept))
