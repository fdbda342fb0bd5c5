"""A job's output, which each worker that takes the job over restores from its stored events."""

from collections.abc import Iterable

import msgspec

from gateway.api.responses.output import WRITTEN, Output
from gateway.core.messages import Json

_CALL_FIELDS = ("arguments", "approval_request_id", "call_status")  # that events change while a server call is open


def split_events(entries: Iterable[bytes]) -> list[bytes]:
    """The events in a job's log. An event's place among all of them is its sequence number."""
    return [event for entry in entries for event in entry.split(b"\n\n")[:-1]]


class JobOutput(Output):
    def restore(self, events: list[bytes]) -> None:
        """Rebuild the items from stored events. One that was still being written comes back without its text."""
        self.sequence = len(events)
        for frame in events:
            if frame.startswith((b"event: response.output_item.", b"event: response.mcp_call")):
                event = msgspec.json.decode(frame.partition(b"\ndata: ")[2])
                index = event["output_index"]
                if "item" in event:
                    self.items[index : index + 1] = [event["item"]]
                    (self.open.add if event["type"].endswith("added") else self.open.discard)(index)
                else:
                    self.items[index] |= {name: event[name] for name in _CALL_FIELDS if name in event}

    def abandon(self, index: int) -> None:
        """Empty an item of a lost round. It keeps its place, since events name the items after it by position."""
        item = self.items[index]
        item |= {"status": "incomplete", WRITTEN[item["type"]]: []}
        item.pop("encrypted_content", None)
        if index in self.open:
            self.close(index, {})

    def catch_up(self, items: list[Json]) -> None:
        """Emit the events that are missing before these, the response's final items."""
        for index, item in enumerate(items):
            if index == len(self.items):
                self._append(item)
            if index in self.open:
                self.close(index, item)
