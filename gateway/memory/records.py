"""How the hidden rounds of one answer are stored and found again.

An answer that calls the client is stored under the tag in its calls' ids. Some frameworks rewrite ids, so two more
records are made for them: a link from the conversation's words to the tag, for a named end user only, and the names of
the tools that wrote. Those names are the one record that is never evicted, because no id backs them up.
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
from gateway.memory.conversation import Fingerprint, PastAnswer
from gateway.runs.journal import shortened_result
from gateway.store.base import Store
from gateway.store.formats import FORMAT, read_stored

MIXED_LIFETIME = 24 * 3600
NOTE_LIFETIME = 30 * 24 * 3600  # for records that hold no words, and say only whether a run wrote
MAX_STORED = 256 << 10  # for an answer in text; one that calls the client is kept whole
_MAX_RUNS = 4  # kept under one name; two are enough to know that neither may be restored


class _Stored(Struct):
    rounds: list[Round]
    format: int = FORMAT
    tag: str = ""  # for a link: the rounds are stored under this tag


class Found(Struct):
    rounds: list[Round] | None = None  # None if the run is not known, and empty if it hid nothing
    size: int = 0
    written: list[str] = []  # for an unknown run: the tools with which runs like it wrote


class MemoryRecords:
    def __init__(self, store: Store, principal: Principal) -> None:
        self._store = store
        self._principal = principal

    async def save_text(self, fingerprint: Fingerprint, rounds: list[Round], run_token: str, ttl: float) -> None:
        value = _encoded(rounds)
        if len(value) > MAX_STORED:
            value = _encoded(shortened(rounds, MAX_STORED // 4))
        if len(value) <= MAX_STORED:
            await self._enter(self._text_index(fingerprint, run_token), _member(rounds, run_token), value, ttl)

    async def save_calls(self, fingerprint: Fingerprint, rounds: list[Round], run_token: str) -> None:
        tag, saves = fingerprint.tag, []
        if len(rounds) > 1 or any(rounds[-1].results) or rounds[-1].response.provider_state:
            index = self._index(tag or fingerprint.provider_ids or fingerprint.words)
            saves.append(self._enter(index, _member(rounds, run_token), _encoded(rounds), MIXED_LIFETIME))
        elif may_have_written(tag):  # the id went out before it was known that nothing would be written
            saves.append(self._enter(self._index(tag), f":{run_token}", _encoded([]), NOTE_LIFETIME))
        if tag and self._principal.user:
            link = msgspec.json.encode(_Stored([], tag=tag))
            saves.append(self._enter(self._index(fingerprint.words), f"{tag}:{run_token}", link, MIXED_LIFETIME))
        for name, step in product(written_tools(rounds), fingerprint.steps):
            saves.append(self._store.enter(self._written_index(step), name, b"1", NOTE_LIFETIME))
        await asyncio.gather(*saves)

    async def find(self, answer: PastAnswer) -> Found:
        fingerprint, run_token = answer.fingerprint, answer.run_token
        if not answer.has_calls:
            return await self._read(self._text_index(fingerprint, run_token), run_token)
        if fingerprint.tag:
            return await self._read(self._index(fingerprint.tag), run_token)
        by_ids, by_words, by_step = await asyncio.gather(
            self._read(fingerprint.provider_ids and self._index(fingerprint.provider_ids), run_token),
            self._read(self._index(fingerprint.words), run_token),
            self.find_written(answer),
        )
        if by_ids.rounds is not None:
            return by_ids
        rounds = by_words.rounds
        # Equal words do not make unnamed end users the same person, so they bring back no tool's result.
        if rounds is not None and (self._principal.user or not any(any(round.results) for round in rounds)):
            return by_words
        return Found(written=[*by_step.written, *by_words.written, *written_tools(rounds or ())])

    async def find_written(self, answer: PastAnswer) -> Found:
        """Find no rounds, only the tools that wrote in the runs that may have given this answer."""
        step = min(answer.fingerprint.steps)  # each has the same record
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
        # Unnamed end users of one key are told apart only by the relayed ids that they echo.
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
    if result.nested:
        result = msgspec.structs.replace(result, nested=shortened([result.nested], length)[0])
    return shortened_result(result, length)


def _member(rounds: list[Round], run_token: str) -> str:
    """Runs with equal rounds, such as a run and its replay, count as one."""
    run = digest(
        [(round.response.text, round.response.calls, [r and r.text for r in round.results]) for round in rounds]
    )
    return f"{run}:{run_token}"


def _encoded(rounds: list[Round]) -> bytes:
    return msgspec.json.encode(_Stored([Round(_for_provider(round.response), round.results) for round in rounds]))


def _for_provider(response: ModelResponse) -> ModelResponse:
    """The response without what only its client needed."""
    return ModelResponse(
        upstream=response.upstream,
        model=response.model,
        text=response.text,
        calls=response.calls,
        finish=response.finish,
        provider_state=response.provider_state,
    )
