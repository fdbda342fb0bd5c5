"""Encodes a background run's events, going on from those that are stored."""

from collections.abc import Sequence

from msgspec import structs

from gateway.api.responses.background.job import Job
from gateway.api.responses.encoder import ResponsesStreamEncoder
from gateway.api.responses.output import WRITTEN
from gateway.api.responses.request import ResponsesRequest
from gateway.core.encoder import ResponseEncoder
from gateway.core.events import CallProgress
from gateway.core.messages import ModelResponse, ToolCall
from gateway.wire.responses.ids import response_id


class JobEncoder(ResponsesStreamEncoder):
    begun = True
    # The client's calls are shown only at the end, since it would run those of a lost round too.
    show_call, show_arguments = ResponseEncoder.show_call, ResponseEncoder.show_arguments

    def __init__(self, request: ResponsesRequest, has_tools: bool, job: Job, created: int) -> None:
        super().__init__(request, has_tools, job.output)
        self.envelope.id, self.envelope.created = response_id(job.token), created
        self._pauses = not job.submission.unstored
        self._failures: list[CallProgress] = []
        # The model will word again what the last worker had shown of its last round.
        stored, items = job.head.checkpoint, job.output.items
        lost = [index for index in range(stored.items, len(items)) if items[index]["type"] in WRITTEN]
        for index in lost:
            job.output.abandon(index)
        self.checkpoint = structs.replace(stored, abandoned=stored.abandoned.union(lost))
        self._muted_rounds = stored.rounds

    def show_progress(self, progress: CallProgress) -> None:
        if progress.status == "queued" and self._pauses:  # the run will wait for it
            super().show_progress(structs.replace(progress, status="awaiting_approval", duration_ms=None))
        elif progress.status in ("failed", "duplicate"):
            self._failures.append(progress)
        else:
            super().show_progress(progress)

    def show_failures(self) -> None:
        """Show the failed calls. They were held back, since a call that a pause cuts off looks failed but resumes."""
        while self._failures:
            super().show_progress(self._failures.pop(0))

    def begin_round(self) -> None:
        self.show_failures()
        super().begin_round()

    def end_round(self, response: ModelResponse) -> None:
        super().end_round(response)
        if response.calls and self._rounds > self.checkpoint.rounds:
            self.checkpoint = structs.replace(self.checkpoint, rounds=self._rounds, items=len(self.output.items))

    def restart(self) -> None:
        super().restart()
        self._failures.clear()

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        self.show_failures()
        super().finish(response, returned)
