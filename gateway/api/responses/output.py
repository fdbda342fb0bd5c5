"""A response's output items, and the events that tell a stream's reader how they grow."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.wire.errors import openai_error
from gateway.wire.fields import present
from gateway.wire.responses.ids import item_id

_encode = msgspec.json.encode
WRITTEN = {"message": "content", "reasoning": "summary"}  # the items that hold text, each with its list of parts


class PartKind(NamedTuple):
    """The names that the API uses for one kind of text."""

    item: str
    type: str
    field: str
    part_event: str
    text_event: str


TEXT = PartKind("message", "output_text", "text", "content_part", "output_text")
REFUSAL = PartKind("message", "refusal", "refusal", "content_part", "refusal")
SUMMARY = PartKind("reasoning", "summary_text", "text", "reasoning_summary_part", "reasoning_summary_text")


@dataclass(slots=True)
class _OpenPart:
    kind: PartKind
    part: Json
    place: Json  # the fields by which events name it
    delta_event: bytes  # with room for the text and the sequence number
    pieces: list[str] = field(default_factory=list)


class Output:
    """Items, and their unsent events. One message or reasoning item is written at a time, beside any open calls."""

    def __init__(self, *, streams: bool, token: str = "") -> None:
        self.token = token  # the response's, which its items' ids hold
        self.items: list[Json] = []
        self.open: set[int] = set()
        self.events: list[bytes] = []
        self.sequence = 0
        self.announced: Json = {}  # the upstream's own form of the item that is written next
        self._streams = streams
        self._writing: int | None = None
        self._part: _OpenPart | None = None

    def take(self) -> bytes:
        events = b"".join(self.events)
        self.events.clear()
        return events

    def emit(self, kind: str, /, **fields: object) -> None:
        if self._streams:
            data = _encode({"type": kind, **fields, "sequence_number": self.sequence})
            self.events.append(b"event: %b\ndata: %b\n\n" % (kind.encode(), data))
            self.sequence += 1

    def emit_for(self, index: int, kind: str, /, **fields: object) -> None:
        self.emit(f"response.{kind}", item_id=self.items[index]["id"], output_index=index, **fields)

    def emit_error(self, error: ApiError) -> None:
        """Emit the error's fields twice: OpenAI's types have them at the top, but its SDKs look under `error`."""
        fields = openai_error(error)["error"] | {"code": error.code and str(error.code)}
        self.emit("error", code=fields["code"], message=error.message, param=error.param, error=fields)

    def emit_ending(self, response: Json) -> None:
        """Emit the last event. The API has none for a cancelled response, which therefore ends as incomplete."""
        status = response["status"]
        self.emit(f"response.{'incomplete' if status == 'cancelled' else status}", response=response)

    def add(self, item: Json) -> int:
        """Open an item, under an id of the gateway's. Returns its index."""
        self.end_writing()
        return self._append(item | {"id": item_id(item, self.token, len(self.items))})

    def close(self, index: int, changes: Json) -> None:
        item = self.items[index]
        item |= changes | {"id": item["id"]}
        self.open.discard(index)
        self.emit("response.output_item.done", output_index=index, item=item)

    def close_all(self) -> None:
        """End every open item as incomplete."""
        self.end_writing({"status": "incomplete"})
        for index in sorted(self.open):
            self.close(index, {"status": "incomplete"})

    def write(self, kind: PartKind, text: str) -> None:
        """Add to the text of this kind, opening its item and part if need be. This runs for every token."""
        part = self._part
        if part is None or part.kind is not kind:
            part = self._begin_part(kind)
        part.pieces.append(text)
        if self._streams:
            self.events.append(part.delta_event % (_encode(text), self.sequence))
            self.sequence += 1

    def begin_writing(self, item_type: str) -> int:
        if self._writing is None or self.items[self._writing]["type"] != item_type:
            announced, self.announced = self.announced if self.announced.get("type") == item_type else {}, {}
            role = "assistant" if item_type == "message" else None
            known = present(id=announced.get("id"), phase=announced.get("phase"), role=role)
            self._writing = self.add({"type": item_type, "status": "in_progress", WRITTEN[item_type]: [], **known})
        return self._writing

    def annotate(self, annotations: list[Json]) -> None:
        """Add to the text that is being written."""
        if (open_part := self._part) and open_part.kind is TEXT:
            for annotation in annotations:
                place = open_part.place | {"annotation_index": len(open_part.part["annotations"])}
                open_part.part["annotations"].append(annotation)
                self.emit("response.output_text.annotation.added", **place, annotation=annotation)

    def end_part(self, upstream_part: Json | None = None) -> None:
        if not (open_part := self._part):
            return
        kind, part, place = open_part.kind, open_part.part, open_part.place
        if upstream_part and kind is TEXT:
            self.annotate(upstream_part.get("annotations") or [])
            part["logprobs"] = upstream_part.get("logprobs") or []
        self._part, part[kind.field] = None, "".join(open_part.pieces)
        extra: Json = {"logprobs": []} if kind is TEXT else {}
        self.emit(f"response.{kind.text_event}.done", **place, **extra, **{kind.field: part[kind.field]})
        self.emit(f"response.{kind.part_event}.done", **place, part=part)

    def end_writing(self, changes: Json | None = None) -> None:
        if self._writing is not None:
            self.end_part()
            index, self._writing = self._writing, None
            self.close(index, {"status": "completed"} | (changes or {}))

    def _append(self, item: Json) -> int:
        self.open.add(index := len(self.items))
        self.items.append(item)
        self.emit("response.output_item.added", output_index=index, item=item)
        return index

    def _begin_part(self, kind: PartKind) -> _OpenPart:
        self.end_part()
        index, list_name = self.begin_writing(kind.item), WRITTEN[kind.item]
        item = self.items[index]
        place = {"item_id": item["id"], "output_index": index, f"{list_name}_index": len(item[list_name])}
        part: Json = {"type": kind.type, kind.field: ""} | ({"annotations": [], "logprobs": []} if kind is TEXT else {})
        item[list_name].append(part)
        self.emit(f"response.{kind.part_event}.added", **place, part=part)
        name = f"response.{kind.text_event}.delta"
        head = _encode({"type": name, **place} | ({"logprobs": []} if kind is TEXT else {}))[:-1].replace(b"%", b"%%")
        delta_event = b"event: " + name.encode() + b"\ndata: " + head + b',"delta":%b,"sequence_number":%d}\n\n'
        self._part = _OpenPart(kind, part, place, delta_event)
        return self._part
