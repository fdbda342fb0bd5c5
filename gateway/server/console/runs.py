"""A run as the console stores and shows it."""

from msgspec import Struct

from gateway.telemetry.report import Report, Step

MAX_NAME = 200
MAX_TEXT = 2000


def _clip(text: str | None, length: int = MAX_TEXT) -> str | None:
    return text if text is None or len(text) <= length else text[:length] + "…"


class Span(Struct, omit_defaults=True, gc=False):
    kind: str
    name: str
    round: int
    start: float
    end: float
    status: str
    write: bool = False
    waited: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0
    arguments: str | None = None
    result: str | None = None

    @classmethod
    def of(cls, step: Step) -> "Span":
        return cls(
            step.kind,
            step.name[:MAX_NAME],
            step.round,
            round(step.start, 5),
            round(step.end, 5),
            step.status,
            write=step.write,
            waited=round(step.waited, 5),
            input_tokens=step.input_tokens,
            output_tokens=step.output_tokens,
            cached_tokens=step.cached_tokens,
            cost=step.cost,
            arguments=_clip(step.arguments),
            result=_clip(step.result),
        )


class Run(Struct, omit_defaults=True, gc=False):
    id: str
    lane: str
    arrived: float
    duration: float
    key: str
    model: str
    status: int
    outcome: str
    steps: list[Span]
    operation: str = "chat"
    team: str | None = None
    stream: bool = False
    error: str | None = None
    limit: str | None = None
    first_token: float | None = None
    prompt: str | None = None
    answer: str | None = None

    @classmethod
    def of(cls, report: Report, lane: str) -> "Run":
        return cls(
            report.request_id,
            lane,
            report.arrived,
            round(report.duration, 5),
            report.key,
            report.model[:MAX_NAME],
            report.status,
            report.outcome,
            [Span.of(step) for step in report.steps],
            operation=report.operation,
            team=report.team,
            stream=report.stream,
            error=_clip(report.error, MAX_NAME),
            limit=report.limit,
            first_token=report.first_token,
            prompt=_clip(report.prompt),
            answer=_clip(report.answer),
        )

    def words(self) -> list[str]:
        """What a search looks in."""
        named = (self.id, self.key, self.team, self.model, *(step.name for step in self.steps))
        return [word.lower() for word in named if word]
