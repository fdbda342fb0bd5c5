"""Tool calls as output items: the client's own, and the gateway's as `mcp_call`, which no client runs again."""

from gateway.api.responses.output import Output
from gateway.core.events import CallProgress
from gateway.core.messages import SUCCEEDED, Json, ToolCall
from gateway.wire.fields import present
from gateway.wire.responses import API
from gateway.wire.responses.tools import Callee, unwrap_input

_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}  # which holds what the model wrote


class ClientCalls:
    """Items for the client's calls. They end only with the response, since Codex runs a call once its item ends."""

    def __init__(self, output: Output, callees: dict[str, Callee]) -> None:
        self.upstream_items: dict[str, Json] = {}  # a Responses upstream's own item for each call, by its `call_id`
        self._output = output
        self._callees = callees
        self._indexes: dict[str, int] = {}
        self._streamed: set[str] = set()  # the others are custom calls that the model writes as JSON

    def begin(self, call: ToolCall) -> None:
        if native := call.extra.get(API):
            self._indexes[call.shown_id] = self._output.add(native | {"call_id": call.shown_id})
            return
        callee, upstream = self._callees.get(call.name) or Callee(call.name), self.upstream_items.get(call.id, {})
        kind = "custom_tool_call" if call.custom or callee.custom else "function_call"
        item = {"type": kind, "call_id": call.shown_id, "name": callee.name, _FIELDS[kind]: "", "status": "in_progress"}
        namespace = upstream.get("namespace") or callee.namespace
        item |= present(id=upstream.get("id"), namespace=namespace, caller=upstream.get("caller"))
        self._indexes[call.shown_id] = self._output.add(item)
        if call.custom or not callee.custom:
            self._streamed.add(call.shown_id)
        self.grow(call.shown_id, call.arguments)

    def grow(self, call_id: str, text: str) -> None:
        if text and call_id in self._streamed:
            self._emit(self._indexes[call_id], "delta", delta=text)

    def end(self, call: ToolCall, status: str) -> None:
        if call.shown_id not in self._indexes:
            self.begin(call)
        index, text = self._indexes[call.shown_id], call.arguments
        if API in call.extra:
            self._output.close(index, {})
            return
        if call.shown_id not in self._streamed:
            self._emit(index, "delta", delta=(text := unwrap_input(text)))
        item = self._output.items[index]
        written = {_FIELDS[item["type"]]: text}
        self._emit(index, "done", name=item["name"], **written)
        # By this list Codex knows which arguments are encrypted, when it hands them to another of its agents.
        encrypted = self.upstream_items.get(call.id, {}).get("encrypted_function_args")
        self._output.close(index, written | present(status=status, encrypted_function_args=encrypted))

    def _emit(self, index: int, step: str, /, **fields: object) -> None:
        kind = self._output.items[index]["type"]
        self._output.emit_for(index, f"{kind}_{_FIELDS[kind]}.{step}", **fields)


class ServerCalls:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._indexes: dict[str, int] = {}
        # Items that were shown before this worker took the run over. Their calls are shown again.
        self._inherited = [index for index, item in enumerate(output.items) if item["type"] == "mcp_call"]

    def show(self, progress: CallProgress) -> None:
        output = self._output
        if progress.id not in self._indexes:
            self._indexes[progress.id] = self._begin(progress)
        if (index := self._indexes[progress.id]) not in output.open:
            return
        item = output.items[index]
        if progress.duration_ms is not None:
            item |= present(approval_request_id=progress.approval_id, replayed=progress.replayed or None)
            self.end(index, progress.status, progress.result)
        elif progress.approval_id not in (None, item["approval_request_id"]):
            item |= (held := {"approval_request_id": progress.approval_id, "call_status": progress.status})
            output.emit_for(index, "mcp_call.in_progress", **held)

    def end(self, index: int, status: str, result: str | None = None) -> None:
        if status in SUCCEEDED or status == "queued":
            ending: Json = {"status": "incomplete" if status == "queued" else "completed", "output": result}
        else:
            ending = {"status": "failed", "error": {"type": "mcp_tool_execution_error", "content": result or status}}
        self._output.emit_for(index, "mcp_call.failed" if "error" in ending else "mcp_call.completed")
        self._output.close(index, ending | {"call_status": status})

    def keep_alive(self) -> bool:
        """Repeat that a call is in progress, if one is: Codex gives up on a stream that has only comments."""
        index = next((index for index in self._indexes.values() if index in self._output.open), None)
        if index is not None:
            self._output.emit_for(index, "mcp_call.in_progress")
        return index is not None

    def _begin(self, progress: CallProgress) -> int:
        output, call = self._output, progress.call
        # Sub-agents' calls may come in another order, and ids may have shifted, so neither settles it alone.
        for index in sorted(self._inherited, key=lambda at: not output.items[at]["id"].endswith(progress.id)):
            if (output.items[index]["name"], output.items[index]["arguments"]) == (call.name, call.arguments):
                self._inherited.remove(index)
                return index
        item = {"type": "mcp_call", "id": progress.id, "server_label": progress.service, "name": call.name}
        item |= {"arguments": "", "status": "in_progress"} | present(parent=progress.parent or None)
        index = output.add(item | dict.fromkeys(("output", "error", "approval_request_id")))
        output.items[index]["arguments"] = call.arguments
        output.emit_for(index, "mcp_call.in_progress")
        output.emit_for(index, "mcp_call_arguments.delta", delta=call.arguments)
        output.emit_for(index, "mcp_call_arguments.done", arguments=call.arguments)
        return index
