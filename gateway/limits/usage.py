"""What has been used, by day, key, team, model and user. It is added up in memory, and saved in the background."""

import asyncio
import operator
import secrets
from collections.abc import Callable
from datetime import date
from itertools import count

from gateway.core.tasks import cancel_and_wait
from gateway.limits.calendar import Calendar
from gateway.limits.prices import NANOS
from gateway.limits.usage_tables import BY_KEY, BY_USER, OTHER, Batch, Sums, add, person_of, save_batch
from gateway.store.base import Store, StoreError
from gateway.telemetry.report import Report

FLUSH_EVERY = 1.0

_SHARDS_AT_ONCE = 16  # new batches in one flush, which bounds its cost however many people are active
_SAVE_TRIES = 10  # workers that stop together compete for the same shards, and one wins each try
# Clients choose model names. A key gets this many in a day, and few of them for names that no upstream answered to.
_MODELS, _UNANSWERED_MODELS, _NAME_LENGTH = 100, 20, 200

_Caller = tuple[date, str, str | None, str, str | None, tuple[str, str] | str | None]  # day, key, team, model, user, id


class Usage:
    """Sums move from `_recent` to `_unsaved` (by shard) to `_batches`, which are resent until the store has them."""

    def __init__(self, store: Store, calendar: Callable[[], Calendar]) -> None:
        self._store = store
        self._calendar = calendar
        self._recent: dict[_Caller, tuple[int, ...]] = {}
        self._unsaved: dict[str, Sums] = {}  # the longest waiting first
        self._batches: dict[str, Batch] = {}
        self._worker, self._serial = secrets.token_hex(6), count()
        self._saving = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None
        self._today = date.min
        self._models: dict[str, set[str]] = {}  # today's, by key

    def record(self, report: Report) -> None:
        if not report.key or (not report.steps and report.status >= 400):
            return  # it was refused before its first round
        calls = 0
        for step in report.steps:
            calls += step.kind == "call" and step.sent
        tokens = report.input_tokens, report.output_tokens, report.cached_tokens
        amounts = (int(report.begins_request), *tokens, round(report.cost * NANOS), calls)
        day, user = self._calendar().day(report.arrived).date, report.user and report.user[:_NAME_LENGTH]
        caller = (day, report.key, report.team, report.model[:_NAME_LENGTH], user, report.user_id)
        earlier = self._recent.get(caller)
        self._recent[caller] = tuple(map(operator.add, earlier, amounts)) if earlier else amounts
        self._timer = self._timer or asyncio.create_task(self._flush_until_saved())

    async def save(self) -> None:
        """Save all that this worker holds, as far as the store allows."""
        self._sort_into_shards()
        for _ in range(_SAVE_TRIES):
            if not (self._unsaved or self._batches) or not await self._flush(None):
                return

    async def close(self) -> None:
        await cancel_and_wait(self._timer)
        await self.save()

    async def _flush_until_saved(self) -> None:
        try:
            while self._recent or self._unsaved or self._batches:
                await asyncio.sleep(FLUSH_EVERY)
                self._sort_into_shards()
                await self._flush(_SHARDS_AT_ONCE)
        finally:
            self._timer = None

    def _sort_into_shards(self) -> None:
        for (day, key, team, model, user, user_id), amounts in self._recent.items():
            model, person = self._bounded_name(model, key, day, was_answered=amounts[1] > 0), person_of(user_id)
            add(self._unsaved.setdefault(BY_KEY.shard(day, key), {}), (key, team, model, None, None), amounts)
            by_user = self._unsaved.setdefault(BY_USER.shard(day, person or user or key), {})
            add(by_user, (key, team, model, user, person), amounts)
        self._recent = {}

    def _bounded_name(self, model: str, key: str, day: date, *, was_answered: bool) -> str:
        if day > self._today:
            self._today, self._models = day, {}
        seen = self._models.setdefault(key, set())
        if len(seen) < (_MODELS if was_answered else _UNANSWERED_MODELS):
            seen.add(model)
        return model if model in seen else OTHER

    async def _flush(self, most: int | None) -> bool:
        """Send the unconfirmed batches again, with up to `most` new ones. Returns whether the store answered any."""
        async with self._saving:
            ready = [shard for shard in self._unsaved if shard not in self._batches]
            for shard in ready[:most]:
                self._batches[shard] = Batch(self._worker, next(self._serial), self._unsaved.pop(shard))
            return any(await asyncio.gather(*map(self._save_shard, list(self._batches))))

    async def _save_shard(self, shard: str) -> bool:
        try:
            if await save_batch(self._store, shard, self._batches[shard]):
                del self._batches[shard]
        except StoreError:
            return False
        return True
