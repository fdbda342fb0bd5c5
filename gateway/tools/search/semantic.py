"""How close each tool's meaning is to a text's. Whatever goes wrong here, search goes on by words."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Protocol
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Raw, Struct

from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.config.gateway import GatewayConfig
from gateway.config.keys import KeyConfig
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.limits import Limits, Meter, Tokens, estimate_tokens
from gateway.providers.embedding import embed
from gateway.providers.router import Route
from gateway.store.base import Store, StoreError
from gateway.telemetry import log
from gateway.telemetry.report import Report
from gateway.tools.search.index import ToolIndex
from gateway.tools.search.vectors import VectorIndex, quantized

TIMEOUT = 2.0  # seconds that a search waits for embeddings
COOLDOWN = 30.0  # seconds without embeddings after a failure, so that not every request waits for the next one
OWN_KEY = "gateway:tool_search"  # pays for the tools' vectors, which serve all keys; no configured name has a colon
_BAD_TEXT = (400, 413, 422)  # a refusal of one caller's text must not cost the others their embeddings
_BATCH = 32  # the most texts that some servers take at once
_BATCH_TIMEOUT = 30
_KEPT = 30 * 86_400  # seconds for which a tool's vector is stored

OwnReport = Callable[[], AbstractContextManager[Report]]  # for work that belongs to no request
_Space = tuple[str, int]  # a target and the size of its vectors, since no others can be compared with them
_Indexing = tuple[asyncio.Task[VectorIndex | None], float]  # and until when requests wait for it


class Payer(Protocol):
    """The request that is charged for the embedding of its text."""

    principal: Principal
    meter: Meter
    report: Report


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _Reply(Struct):
    data: list[_Embedding]


class SemanticSearch:
    def __init__(
        self, route: Route, config: GatewayConfig, store: Store, limits: Limits, own_report: OwnReport
    ) -> None:
        self.timeout = TIMEOUT
        self._route = route
        self._config = config
        self._store = store
        self._limits = limits
        self._own_report = own_report
        self._own_caller = Principal(Key.resolve(OWN_KEY, KeyConfig(), config))
        self._vectors: dict[str, bytes] = {}
        self._embedding = asyncio.Lock()  # so that toolsets which share tools do not each pay for them
        self._indexes: WeakKeyDictionary[ToolIndex, dict[_Space, _Indexing]] = WeakKeyDictionary()
        self._resumes_at = 0.0

    async def closeness(self, tools: ToolIndex, text: str, payer: Payer) -> list[int]:
        """How close each tool is to the text. Empty if that cannot be had in time."""
        deadline = time.monotonic() + self.timeout
        if not (text.strip() and (query := await self._query(text, payer))):
            return []
        target, vector = query
        space, indexes = (target, len(vector)), self._indexes.setdefault(tools, {})
        indexing, waits_until = indexes.get(space, (None, 0.0))
        if indexing is None or (indexing.done() and not indexing.result() and not self._is_cooling()):
            indexing, waits_until = indexes[space] = asyncio.create_task(self._index(space, tools.passages)), deadline
        # The task outlives this request. If it is slow, only the first requests wait for it.
        if not indexing.done() and (patience := min(deadline, waits_until) - time.monotonic()) > 0:
            await asyncio.wait([indexing], timeout=patience)
        return index.scores(vector) if indexing.done() and (index := indexing.result()) else []

    async def _query(self, text: str, payer: Payer) -> tuple[str, bytes] | None:
        """The target and the text's vector. They are kept, so each turn of a conversation gets the same offer."""
        store, ttl = self._store, self._config.memory.ttl
        key = f"query:{digest(payer.principal.id, self._route.targets, text)}"
        with suppress(StoreError):
            if ttl and (record := await store.get(key)):
                name, _, kept = record.value.partition(b"\0")
                return name.decode(), kept
        if self._is_cooling():
            return None
        await self._limits.prices.loaded()
        try:
            async with asyncio.timeout(self.timeout):
                target, [vector] = await _vectors_of(self._route, [text], payer.meter, payer.report)
        except (ApiError, TimeoutError, ValueError) as error:
            self._failed(error, cool=not (isinstance(error, ApiError) and error.status in _BAD_TEXT))
            return None
        if ttl:
            store.put(key, b"%b\0%b" % (target.encode(), vector), ttl, content=True)
        return target, vector

    async def _index(self, space: _Space, passages: list[str]) -> VectorIndex | None:
        names = [f"vector:{digest(*space, passage)}" for passage in passages]
        try:
            async with self._embedding:
                await self._load_or_embed(space, dict(zip(names, passages, strict=True)))
            return await asyncio.to_thread(VectorIndex, [self._vectors[name] for name in names])
        except Exception as error:  # the task's result is kept, so an error in it would fail every later search
            self._failed(error, cool=True)
            return None

    async def _load_or_embed(self, space: _Space, passages: dict[str, str]) -> None:
        """Get the tools' vectors, by their names in the store, through which all workers and configs share them."""
        store, missing = self._store, [name for name in passages if name not in self._vectors]
        with suppress(StoreError):
            records = await asyncio.gather(*map(store.get, missing))
            self._vectors |= {name: record.value for name, record in zip(missing, records, strict=True) if record}
        missing = [name for name in missing if name not in self._vectors]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            async with asyncio.timeout(_BATCH_TIMEOUT):
                target, vectors = await self._embed_tools([passages[name] for name in batch])
            if any((target, len(vector)) != space for vector in vectors):
                raise ValueError(f"the tools' embeddings from {target} cannot be compared with those from {space[0]}")
            for name, vector in zip(batch, vectors, strict=True):
                self._vectors[name] = vector
                store.put(name, vector, _KEPT)

    async def _embed_tools(self, passages: list[str]) -> tuple[str, list[bytes]]:
        meter = self._limits.meter(self._own_caller)
        with self._own_report() as report:
            report.operation, report.key = "embeddings", OWN_KEY
            report.model = self._config.tool_search.embeddings or ""
            try:
                await meter.admit(None, self._route.targets)  # the gateway's own limits apply
                return await _vectors_of(self._route, passages, meter, report)
            except BaseException:
                report.outcome, report.status = "error", 502
                raise
            finally:
                meter.close()

    def _is_cooling(self) -> bool:
        return time.monotonic() < self._resumes_at

    def _failed(self, error: Exception, *, cool: bool) -> None:
        if cool:
            self._resumes_at = time.monotonic() + COOLDOWN
        # An upstream's refusal may quote the user's text.
        cause = f"the upstream gave {error.status}" if isinstance(error, ApiError) else str(error) or "it took too long"
        log.event("embeddings_failed", level="warning", target=self._route.targets[0], cause=cause)


async def _vectors_of(route: Route, texts: list[str], meter: Meter, report: Report) -> tuple[str, list[bytes]]:
    """The target that answered, and a vector for each text. Raises ApiError, or ValueError for a useless reply."""
    encoded = msgspec.json.encode(texts)
    target, body = await embed(route, {"input": Raw(encoded)}, Tokens(estimate_tokens(encoded)), meter, report, 0)
    data = sorted(msgspec.json.decode(body, type=_Reply).data, key=lambda each: each.index)
    if len(data) != len(texts):
        raise ValueError(f"{target} gave {len(data)} embeddings for {len(texts)} texts")
    return target, [quantized(each.embedding) for each in data]
