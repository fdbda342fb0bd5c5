"""What a completion or a chunk holds beside its text and calls, read and written."""

from gateway.core.events import Delta, Envelope
from gateway.core.messages import Citation, Json, ModelResponse
from gateway.wire.chat import API

CHUNK = "chat.completion.chunk"


def new_envelope(model: str) -> Envelope:
    return Envelope(model, API, "chatcmpl-")


def write_envelope(envelope: Envelope, kind: str) -> Json:
    envelope.adopt()
    return {"id": envelope.id, "object": kind, "created": envelope.created, "model": envelope.model}


def read_output(text: str, raw: bytes, message: Json) -> Delta:
    """The reasoning, refusal and citations in a completion's message or a chunk's delta, beside its text."""
    reasoning = str(message.get("reasoning_content") or message.get("reasoning") or "")
    delta = Delta(text, raw, reasoning, str(message.get("refusal") or ""))
    for note in notes if isinstance(notes := message.get("annotations"), list) else ():
        match note:
            case {"url_citation": {"url": str(url), "start_index": int(start), "end_index": int(end), **rest}}:
                delta.citations += (Citation(url, str(rest.get("title") or ""), start, end),)
    return delta


def write_output(output: Delta | ModelResponse) -> Json:
    """The fields of a message or a delta, apart from its content and calls."""
    fields: Json = {}
    if output.reasoning:
        fields["reasoning_content"] = output.reasoning
    if output.refusal:
        fields["refusal"] = output.refusal
    for c in output.citations:
        citation = {"url": c.url, "title": c.title, "start_index": c.start, "end_index": c.end}
        fields.setdefault("annotations", []).append({"type": "url_citation", "url_citation": citation})
    return fields
