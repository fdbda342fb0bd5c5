"""Stored responses. Each holds only its own turn, and is one record, so that it is evicted whole or not at all.

The record's head has what every later turn needs. Its log has what few readers need: the rest of the response object,
and the rounds with their tools' results.
"""

from dataclasses import replace

import msgspec
from msgspec import Struct, structs

from gateway.auth.principal import Principal
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import Json, Round
from gateway.execution.services import Services
from gateway.store.formats import FORMAT, read_stored
from gateway.wire.responses.ids import token_of

ANSWERED = ("completed", "incomplete")
_OBJECT, ROUNDS, NO_LOG = range(3)  # positions in the log


class Owner(Struct):
    caller: str  # a digest of the key and the verified person
    user: str | None  # whom the request asserted
    headers: str  # a digest of the forwarded headers that may tell people apart

    @classmethod
    def of(cls, who: Principal) -> "Owner":
        return cls(replace(who, user=None).id, None if who.person else who.user, digest(who.identifying_headers))

    def admits(self, reader: "Owner") -> bool:
        """Whether `reader` may see this owner's response. An app sees any of its users', unless it names another."""
        return reader.caller == self.caller and (None in (reader.user, self.user) or reader.user == self.user)


class Turn(Struct):
    """The head of a stored response."""

    owner: Owner
    ancestors: list[str]  # the tokens of the responses that it goes on from, the nearest first
    input: list[Json]  # as it was sent, with its references
    output: list[Json] = []
    status: str = "queued"
    in_memory: tuple[str, str] | None = None  # the index and member where conversation memory has its rounds too
    format: int = FORMAT


class StoredResponse(Struct):
    turn: Turn
    size: int
    log: list[bytes]  # as much of its end as was asked for

    @property
    def rounds(self) -> list[Round] | None:
        """The rounds behind the answer. None if they were not loaded, or if it came in one round with no calls."""
        return msgspec.json.decode(self.log[-1], type=list[Round] | None) if self.log else None


class ResponseRecords:
    """The stored responses that one caller may read."""

    def __init__(self, services: Services, owner: Owner) -> None:
        self.services = services
        self.owner = owner
        self._store = services.store

    async def load(self, token: str, start: int = NO_LOG) -> StoredResponse | None:
        """A response that this caller may read, with its log from `start` on."""
        if not (token and (tail := await self._store.tail(_name(token), start)) and tail.value):
            return None
        turn = read_stored(tail.value, Turn)
        return StoredResponse(turn, len(tail.value), tail.entries) if turn.owner.admits(self.owner) else None

    async def response(self, id: str) -> Json:
        """The response object. Raises a 404."""
        if not (stored := await self.load(token_of(id), _OBJECT)):
            raise not_found(id)
        return msgspec.json.decode(stored.log[_OBJECT], type=Json) | {"output": stored.turn.output}

    async def save(self, turn: Turn, response: Json, rounds: list[Round] | None = None) -> None:
        """Store the response. If an earlier try of the request has stored an ending, only an answer replaces it."""
        name, version, encode = _name(token_of(response["id"])), "", msgspec.json.encode
        head = encode(structs.replace(turn, output=response["output"], status=response["status"]))
        hides_something = rounds and (len(rounds) > 1 or rounds[0].results)
        log = [encode(response | {"output": []}), encode(rounds if hides_something else None)]
        while not await self._store.append(name, head, log, 0, self.services.config.runs.keep, version, content=True):
            record = await self._store.get(name)
            if record and read_stored(record.value, Turn).status != "queued" and response["status"] not in ANSWERED:
                return
            version = record.version if record else ""

    async def delete(self, token: str) -> None:
        if (stored := await self.load(token)) and stored.turn.in_memory:
            await self._store.enter(*stored.turn.in_memory, None, 0)
        await self._store.put(_name(token), None, 0)


def _name(token: str) -> str:
    return f"response:{token}"


def not_found(id: str, param: str | None = None, code: str = "response_not_found") -> ApiError:
    message = f"{id[:120]!r} was not found for this caller. It may have expired, been deleted, or not been stored."
    return ApiError(404, message, param=param, code=code)
