"""Runs each case as a chat request, through the same `Run` that serves clients."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec

from gateway.agent.run import Run
from gateway.api.chat.request import ChatRequest
from gateway.api.gateway import Gateway
from gateway.api.run_request import read_run_request
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.core.encoder import ResponseEncoder
from gateway.core.errors import ApiError
from gateway.core.events import CallProgress, Envelope
from gateway.core.messages import ModelResponse, ToolCall
from gateway.core.reading import BAD_JSON
from gateway.core.responder import Responder
from gateway.evals.file import Case, EvalFile
from gateway.evals.grading import differences
from gateway.evals.mock_tools import current_case
from gateway.evals.results import Call, CaseResult, Trial
from gateway.telemetry.report import Report
from gateway.tools.tool import Refused
from gateway.wire.chat import API


class Runner:
    def __init__(self, gateway: Gateway, file: EvalFile, key: Key) -> None:
        self._gateway = gateway
        self._tools = gateway.snapshot.catalog.tools
        self._file = file
        self._key = key

    async def run_all(
        self, cases: Mapping[str, Case], repeat: int, parallel: int, on_trial: Callable[[], None]
    ) -> list[CaseResult]:
        results = {name: CaseResult(name) for name in cases}
        waiting = (name for name in cases for _ in range(repeat))

        async def work() -> None:
            for name in waiting:
                results[name].add(await self._trial(cases[name]))
                on_trial()

        await asyncio.gather(*(work() for _ in range(min(parallel, repeat * len(cases)))))
        return list(results.values())

    async def _trial(self, case: Case) -> Trial:
        recorder, report = _Recorder(self._file.model), Report(secrets.token_hex(12))
        current_case.set(case)
        try:
            await self._start(case, recorder, report).run()
        except ApiError as error:
            recorder.error = error
        report.end()
        calls = list(map(self._call, recorder.calls.values()))
        error_text = self._gateway.snapshot.settings.redactor(recorder.error.message) if recorder.error else ""
        writes = {name for name, tool in self._tools.items() if tool.writes}
        found = [] if error_text else differences(case.expect, calls, recorder.text, writes)
        usage = report.input_tokens, report.output_tokens, report.cost, round(report.duration, 3)
        return Trial(not (found or error_text), found, error_text, calls, recorder.text, *usage)

    def _start(self, case: Case, recorder: "_Recorder", report: Report) -> Run:
        gateway, file = self._gateway, self._file
        messages = [*([{"role": "system", "content": file.system}] if file.system else []), *case.conversation]
        request = ChatRequest(msgspec.json.encode(file.options | {"model": file.model, "messages": messages}))
        # With an end user of its own, no trial is taken for another's retry, or given its memory.
        run_request = read_run_request(gateway.snapshot, Principal(self._key, report.request_id), request, _NoHeaders())
        return Run(run_request, gateway.snapshot.services, recorder, recorder, report)

    def _call(self, progress: CallProgress) -> Call:
        """The call as it is graded: with the arguments that the API would get, mended and with their defaults."""
        made, tool = progress.call, self._tools.get(progress.call.name)
        arguments: object = made.arguments
        with suppress(*BAD_JSON):
            arguments = msgspec.json.decode(made.arguments)
        with suppress(Refused):
            arguments = tool.parameters.check(made.arguments) if tool and tool.parameters else arguments
        return Call(made.name, arguments, progress.status, progress.result or "")


class _NoHeaders:
    headers: Mapping[bytes, bytes] = {}

    def caller(self, principal: Principal, user: str | None, header_names: Iterable[str] = ()) -> Principal:
        return principal


class _Recorder(ResponseEncoder, Responder):
    """Stands in for a client, as the run's encoder and its responder."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self.envelope = Envelope(model, API)
        self.calls: dict[str, CallProgress] = {}
        self.error: ApiError | None = None
        self._texts: list[str] = []

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, self._texts))

    def show_progress(self, progress: CallProgress) -> None:
        self.calls[progress.id] = progress

    def end_round(self, response: ModelResponse) -> None:
        self._texts.append(response.text or response.refusal)

    def restart(self) -> None:
        self.calls, self._texts = {}, []

    def finish(self, response: ModelResponse, returned: Sequence[ToolCall]) -> None:
        self.calls |= {call.id: CallProgress(call.id, call, 0, "returned") for call in returned}
        if response.finish == "length" and not response.text:  # or a case that expects no call would pass
            self.error = ApiError(502, "The model ran out of output tokens before it answered.")

    async def end(self, error: ApiError | None) -> bool:
        # A 424 says that a write was made, which an eval never does, so report the error behind it.
        cause = error.__cause__ if error and error.status == 424 else None
        self.error = cause if isinstance(cause, ApiError) else error or self.error
        return True
