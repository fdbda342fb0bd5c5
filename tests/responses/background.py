"""Submitting and following background responses."""

from gateway.api.responses.background import job, run, worker
from tests.harness.responses import fold, read_events, respond


def set_lease(monkeypatch, seconds):
    """For the replicas in threads. With a long one, no stall makes one replica take over another's job."""
    for module in (job, run, worker):
        monkeypatch.setattr(module, "LEASE", seconds)


def submit(gateway, **fields):
    response = respond(gateway, background=True, **fields)
    assert response["status"] == "queued"
    return response["id"]


def events_of(gateway, id, after=None, until=lambda event: False, key="unused"):
    query = {"stream": "true"} | ({} if after is None else {"starting_after": after})
    events = []
    with gateway.http.stream("GET", f"/v1/responses/{id}", params=query, headers={"api-key": key}) as reply:
        for event in read_events(reply.iter_lines()):
            events.append(event)
            if until(event):
                break
    return events


def ending(gateway, id, key="unused"):
    """Waits for the response to end, and returns it."""
    response = fold(events_of(gateway, id, key=key))
    assert gateway.http.get(f"/v1/responses/{id}", headers={"api-key": key}).json() == response
    return response
