"""Reads back what every replica's History wrote."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

import msgspec

from gateway.protocol.turns import Json
from gateway.server.console.history import COST_UNIT, LATENCY_BOUNDS, batch_key, counter_key, lane_key
from gateway.server.console.runs import Run
from gateway.store.base import Store

Range = Literal["15m", "1h", "24h"]
RANGES: dict[Range, tuple[int, int]] = {"15m": (60, 15), "1h": (60, 60), "24h": (1800, 48)}  # period, points
BATCHES_AT_ONCE = 10


class Subject(NamedTuple):
    kind: str  # all, key, limit or tool
    name: str
    owner: str  # a key's team; the key that a limit refused


Sums = dict[Subject, Counter[str]]


@dataclass
class Traffic:
    start: int
    period: int
    points: list[Sums]

    @classmethod
    async def read(cls, store: Store, span: Range) -> "Traffic":
        period, length = RANGES[span]
        first = int(time.time()) // period - length + 1
        counters = await asyncio.gather(*(store.counts(counter_key(period, first + at)) for at in range(length)))
        return cls(first * period, period, [_by_subject(counter) for counter in counters])

    def subjects(self, kind: str) -> list[Subject]:
        return sorted({subject for point in self.points for subject in point if subject.kind == kind})

    def total(self, subjects: list[Subject]) -> Json:
        return _summary(point[subject] for point in self.points for subject in subjects if subject in point)

    def totals(self, kind: str) -> list[Json]:
        return [{"name": each.name, "owner": each.owner, **self.total([each])} for each in self.subjects(kind)]

    def series(self, subjects: list[Subject]) -> Json:
        points = [_summary(point[subject] for subject in subjects if subject in point) for point in self.points]
        return {"start": self.start, "period": self.period, "points": points, "total": self.total(subjects)}


def _by_subject(counter: dict[str, int]) -> Sums:
    sums: Sums = defaultdict(Counter)
    for field, amount in counter.items():
        kind, name, owner, measure = field.split("\t")
        sums[Subject(kind, name, owner)][measure] = amount
    return sums


def _summary(parts: Iterable[Counter[str]]) -> Json:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    buckets = sorted((int(measure), amount) for measure, amount in total.items() if measure.isdigit())
    summary: Json = {measure: amount for measure, amount in total.items() if not measure.isdigit()}
    if "cost" in summary:
        summary["cost"] *= COST_UNIT
    if buckets:
        summary |= {"p50": _quantile(buckets, 0.5), "p95": _quantile(buckets, 0.95)}
    return summary


def _quantile(buckets: list[tuple[int, int]], share: float) -> float:
    """The middle of the bucket that holds it, which is within 10% of the true value."""
    reached = list(accumulate(amount for _, amount in buckets))
    bucket = next(bucket for (bucket, _), seen in zip(buckets, reached, strict=True) if seen >= share * reached[-1])
    lower, upper = LATENCY_BOUNDS[max(bucket - 1, 0)], LATENCY_BOUNDS[min(bucket, len(LATENCY_BOUNDS) - 1)]
    return (lower + upper) / 2


async def find_runs(store: Store, lanes: Iterable[str], search: str = "", most: int = 100) -> list[Run]:
    """The runs that ended last, of those with `search` in their id, key, team, model or a step's name."""
    search = search.strip().lower()
    indexes = [store.entries(lane_key(lane)) if search else store.entries(lane_key(lane), most) for lane in lanes]
    batches = [entry for index in await asyncio.gather(*indexes) for entry in index if search.encode() in entry.value]
    batches.sort(key=lambda entry: entry.age)
    found: list[Run] = []
    while batches and len(found) < most:
        newest, batches = batches[:BATCHES_AT_ONCE], batches[BATCHES_AT_ONCE:]
        for record in filter(None, await asyncio.gather(*(store.get(batch_key(entry.member)) for entry in newest))):
            runs = msgspec.json.decode(record.value, type=list[Run])
            found += [run for run in runs if any(search in word for word in run.words())]
    return sorted(found, key=lambda run: run.arrived + run.duration, reverse=True)[:most]
