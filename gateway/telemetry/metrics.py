"""What is counted. A request only adds to plain lists; Prometheus's format is made when it is asked for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from gateway.telemetry.report import Report, Step

if TYPE_CHECKING:
    from prometheus_client import Metric

OTHER = "other"
MAX_MODELS = 100
MAX_LIMITS = 1000
_MAX_LABEL = 200
_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_MOMENTS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)

Labels = tuple[str, ...]
Snapshot = dict[str, list[tuple[Labels, list[float]]]]  # by the family's name


class Family:
    """The series of one metric. Each is one number, or a histogram's count for each bucket and then its sum."""

    def __init__(
        self,
        kind: Literal["counter", "gauge", "histogram"],
        name: str,
        help: str,
        labels: str = "",
        buckets: tuple[float, ...] = (),
    ) -> None:
        self.kind = kind
        self.name = f"toolway_{name}"
        self.help = help
        self.labels = labels.split()
        self.buckets = buckets
        width = len(buckets) + 2 if buckets else 1
        self.series: defaultdict[Labels, list[float]] = defaultdict(lambda: [0.0] * width)

    def observe(self, labels: Labels, value: float) -> None:
        series = self.series[labels]
        series[bisect_left(self.buckets, value)] += 1
        series[-1] += value

    def exposed(self) -> "Metric":
        from prometheus_client import Metric

        metric = Metric(self.name.removesuffix("_total"), self.help, self.kind)
        for values, (*counts, total) in self.series.items():
            labels = dict(zip(self.labels, values, strict=True))
            if not counts:
                metric.add_sample(self.name, labels, total)
                continue
            so_far = 0.0
            for bound, count in zip([*map(float, self.buckets), "+Inf"], counts, strict=True):
                so_far += count
                metric.add_sample(f"{self.name}_bucket", {**labels, "le": str(bound)}, so_far)
            metric.add_sample(f"{self.name}_count", labels, so_far)
            metric.add_sample(f"{self.name}_sum", labels, total)
        return metric


class LabelValues(set[str]):
    """Bounds a label whose values clients choose: the first `size` are kept, and the rest become `other`."""

    def __init__(self, size: int) -> None:
        self._size = size

    def admit(self, value: str) -> str:
        if value not in self:
            if len(self) >= self._size or len(value) > _MAX_LABEL or not value.isprintable():
                return OTHER
            self.add(value)
        return value


class Metrics:
    def __init__(self) -> None:
        self.requests = Family("counter", "requests_total", "Requests.", "key team model operation outcome status")
        self.duration = Family("histogram", "request_duration_seconds", "Time to a whole answer.", "model", _WAITS)
        self.first_token = Family("histogram", "first_token_seconds", "Time to the first token.", "model", _WAITS)
        self.overhead = Family("histogram", "overhead_seconds", "Time outside rounds and calls.", "", _MOMENTS)
        self.rounds = Family("counter", "rounds_total", "Model calls.", "upstream_model status")
        self.tokens = Family(
            "counter", "tokens_total", "Tokens; input includes cached.", "key team upstream_model type"
        )
        self.cost = Family("counter", "cost_total", "Cost, in the currency of the prices.", "key team upstream_model")
        self.calls = Family("counter", "tool_calls_total", "Tool calls.", "tool status")
        self.call_duration = Family("histogram", "tool_call_duration_seconds", "Time in a tool call.", "tool", _WAITS)
        self.upstream_failures = Family(
            "counter", "upstream_failures_total", "Attempts at a round that failed.", "upstream fault status"
        )
        self.tool_failures = Family(
            "counter", "tool_failures_total", "Attempts at a tool call that failed.", "tool fault status"
        )
        self.refusals = Family("counter", "refusals_total", "Requests that met a full limit.", "key team limit")
        self.store_errors = Family("counter", "store_errors_total", "Round trips to the store that failed.")
        self.waived_checks = Family(
            "counter", "waived_checks_total", "Limit checks skipped while the store was unreachable."
        )
        self.dropped_lines = Family("counter", "log_dropped_lines_total", "Log lines that could not be written.")
        self.open_runs = Family("gauge", "open_runs", "Runs in progress.")
        self.tasks = Family("gauge", "tasks", "Tasks on the event loop, which should follow the open runs.")
        self.config_refused = Family("gauge", "config_refused", "Workers that refuse a file's latest edit.", "file")
        self.families = {family.name: family for family in vars(self).values()}
        self._models = LabelValues(MAX_MODELS)
        self._upstream_models = LabelValues(MAX_MODELS)
        self._limits = LabelValues(MAX_LIMITS)

    def count(self, report: Report) -> None:
        key, team = report.key, report.team or ""
        if report.ends_request:
            self._count_request(key, team, report)
        if report.limit:
            self.refusals.series[key, team, self._limits.admit(report.limit)][0] += 1
        for step in report.steps:
            if step.kind == "round":
                self._count_round(key, team, step)
            else:
                self.calls.series[step.name, step.counted_as][0] += 1
                if step.sent:  # the others take no time, and would make a slow tool look fast
                    self.call_duration.observe((step.name,), step.end - step.start - step.waited)
            for failure in step.failures:
                family = self.upstream_failures if failure.target else self.tool_failures
                family.series[failure.upstream or step.name, failure.fault, str(failure.status or "")][0] += 1

    def _count_request(self, key: str, team: str, report: Report) -> None:
        model = report.model
        if report.outcome == "ok":
            model = self._models.admit(model)
            self.duration.observe((model,), report.duration)
            self.overhead.observe((), report.overhead())
        elif model and model not in self._models:  # mistyped names must not crowd out real ones
            model = OTHER
        self.requests.series[key, team, model, report.operation, report.outcome, str(report.status)][0] += 1
        if report.first_token is not None:
            self.first_token.observe((model,), report.first_token)

    def _count_round(self, key: str, team: str, step: Step) -> None:
        model = self._upstream_models.admit(step.name)
        self.rounds.series[model, step.status if step.status in ("error", "cancelled") else "ok"][0] += 1
        tokens = self.tokens.series
        tokens[key, team, model, "input"][0] += step.input_tokens
        tokens[key, team, model, "output"][0] += step.output_tokens
        tokens[key, team, model, "cached"][0] += step.cached_tokens
        self.cost.series[key, team, model][0] += step.cost

    def snapshot(self) -> Snapshot:
        return {
            name: [(labels, values.copy()) for labels, values in family.series.items()]
            for name, family in self.families.items()
        }

    def collect(self) -> Iterator["Metric"]:
        return (family.exposed() for family in self.families.values())


def exposition(snapshots: Iterable[Snapshot]) -> tuple[bytes, str]:
    """The sum of the snapshots as a page for Prometheus, and its content type."""
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

    total = Metrics()
    for snapshot in snapshots:
        for name, series in snapshot.items():
            sums = total.families[name].series
            for labels, values in series:
                sums[labels] = [so_far + value for so_far, value in zip(sums[labels], values, strict=True)]
    return generate_latest(total), CONTENT_TYPE_PLAIN_0_0_4
