"""The demo's one request, made as any client would make it and shown as it streams."""

import json
import sys

import httpx
import typer

from gateway.cli.common import fail, printable
from gateway.core.messages import Json

QUESTION = "Where is order A-1042? Also, refund order A-1041."

_COLOURS = {"ok": "green", "cached": "green", "awaiting_approval": "yellow"}


class Tour:
    def __init__(self, gateway: httpx.Client) -> None:
        self._gateway = gateway
        self._in_text = False

    def run(self, model: str) -> None:
        self._line("user", QUESTION)
        body = {"model": model, "stream": True, "messages": [{"role": "user", "content": QUESTION}]}
        try:
            with self._gateway.stream("POST", "/v1/chat/completions", json=body) as reply:
                if reply.is_error:
                    self._show(json.loads(reply.read()))
                for line in reply.iter_lines():
                    if line.startswith("data: {"):
                        self._show(json.loads(line.removeprefix("data: ")))
        except httpx.TransportError:
            fail("\nThe request failed: the connection to the gateway was lost.")
        typer.echo()

    def _show(self, chunk: Json) -> None:
        if "error" in chunk:
            fail(f"\nThe request failed: {printable(chunk['error']['message'])}")
        for call in chunk.get("server_tool_calls", ()):
            if call["status"] == "running":
                continue
            took = f" in {call['duration_ms']} ms" if call["status"] == "ok" else ""
            status = typer.style(call["status"] + took, fg=_COLOURS.get(call["status"], "red"))
            self._line(f"round {call['round']}", f"{printable(call['name'] + ' ' + call['arguments'])}  {status}")
            if call["status"] == "awaiting_approval":
                self._decide(call["approval_id"])
        for choice in chunk.get("choices", ()):
            if text := choice["delta"].get("content"):
                self._text(text)

    def _decide(self, approval_id: str) -> None:
        request = self._gateway.get(f"/v1/approvals/{approval_id}").json()["request"]
        self._line("held", printable(f"{request['method']} {request['url']}"))
        if sys.stdin and sys.stdin.isatty():
            approve = typer.confirm(f"{_label('')}Send it?")
            reason = "The user declined it."
        else:
            approve, reason = False, "Nobody was there to approve it."
            self._line("", "Denied, since there is no terminal to ask.")
        decision = {"approve": True} if approve else {"approve": False, "reason": reason}
        reply = self._gateway.post(f"/v1/approvals/{approval_id}", json=decision)
        if reply.is_error:
            self._line("", reply.json()["error"]["message"])

    def _line(self, label: str, text: str) -> None:
        typer.echo(("\n" if self._in_text else "") + _label(label) + text)
        self._in_text = False

    def _text(self, text: str) -> None:
        start = "" if self._in_text else _label("answer")
        typer.echo(start + printable(text).replace("\n", "\n" + _label("")), nl=False)
        self._in_text = True


def _label(label: str) -> str:
    return typer.style(f"  {label:<9}", bold=True)
