"""Recognises the gateway's past answers in a client's history, and puts stored rounds in their place.

SDKs and frameworks write a history out again in their own ways, so an answer is known by digests of what they keep.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.call_ids import provider_id, tag_of
from gateway.core.content import Message
from gateway.core.digest import digest
from gateway.core.messages import SERVER_CALL_PREFIX, Round, ToolCall, is_relayed
from gateway.core.prompt import History
from gateway.core.request import ClientRequest

MAX_ANSWERS = 64  # how many of the latest answers have their rounds looked up
TOKEN_LENGTH = 16  # of a run token: the part of a server call's id that names its run
_encode = msgspec.json.Encoder(order="sorted").encode
_is_counted = re.compile(r"^$|(?:^|[_:.-]|call)\d{1,5}$").search  # an id that other turns have too, such as call_0


class Fingerprint(Struct):
    """The names by which an answer can be recognised. One in text has only `words`."""

    words: str  # a digest of the answer and all messages before it; another person's may be the same
    tag: str = ""  # the random part of the ids that the gateway gave to the client's calls (core/call_ids.py)
    provider_ids: str = ""  # with no tag: a digest of the calls' ids, if they look unique
    # For each call, a digest of its tool's name and the user's last message. Even a much altered history keeps these.
    steps: frozenset[str] = frozenset()


class PastAnswer(Struct, eq=False):
    positions: list[int]  # of its messages, since a framework may make one for each call
    fingerprint: Fingerprint
    run_token: str  # empty unless the client sent the server calls back
    has_calls: bool  # to the client's tools
    is_pending: bool  # the user has said nothing since
    rounds: list[Round] | None  # if they came with the request, from a stored response


class Conversation:
    def __init__(self, request: ClientRequest, is_named: bool) -> None:
        self.answers: list[PastAnswer] = []  # the latest MAX_ANSWERS, and older ones that have calls or rounds
        self._messages = messages = request.messages
        self._is_named = is_named
        self._instructions, self._dialogue = hashlib.sha256(), hashlib.sha256()  # of the messages read so far
        self._question = b""  # the user's last message so far
        latest = set([at for at, message in enumerate(messages) if message.role == "assistant"][-MAX_ANSWERS:])
        questions = {at for at, message in enumerate(messages) if message.role == "user" and not message.automatic}
        last_question = max(questions, default=-1)
        for at, message in enumerate(messages):
            role, besides_text = message.role, message.attachments
            if role == "assistant":
                calls = message.calls and _client_calls(message)
                besides_text = [call.name for call in calls]
                if at in latest or message.calls or message.rounds:
                    self._add_answer(at, message, calls, is_pending=at > last_question)
            elif message.call_id and is_relayed(message.call_id):
                continue  # a result for a server call, which a client may add or leave out
            words = _encode((role, message.text.strip(), besides_text))
            (self._instructions if role in ("system", "developer") else self._dialogue).update(words)
            if at in questions:
                self._question = words

    def fingerprint(self, text: str, calls: Sequence[ToolCall]) -> Fingerprint:
        """The fingerprint of an answer that follows the messages read so far. `calls` are those to the client."""
        instructions, dialogue = self._instructions.hexdigest(), self._dialogue.hexdigest()
        if not calls:
            return Fingerprint(digest(instructions, dialogue, text.strip()))
        made = [(call.name, _canonical(call.arguments)) for call in calls]
        # Instructions may change between an agent's steps, but may be all that tells unnamed end users apart.
        words = digest("" if self._is_named else instructions, dialogue, made)
        tag, question = tag_of(calls[0].shown_id), self._question.decode()
        unique = not (tag or any(call.id == call.name or _is_counted(call.id) for call in calls))
        provider_ids = digest(question, [(call.id, call.name) for call in calls]) if unique else ""
        return Fingerprint(words, tag, provider_ids, frozenset(digest(question, call.name) for call in calls))

    def with_rounds(self, restored: Mapping[PastAnswer, list[Round]]) -> History:
        """The history for a provider: restored rounds replace their answers, and calls have the provider's ids."""
        history: History = []
        answered = {message.call_id for message in self._messages}
        replaced = {at: answer for answer in restored for at in answer.positions}
        ids: dict[str, str] = {}  # the provider's id for each of the latest answer's calls, by the client's id
        for at, message in enumerate(self._messages):
            if answer := replaced.get(at):
                if at == answer.positions[0]:
                    sent_back = [call for part in answer.positions for call in _client_calls(self._messages[part])]
                    last_round, ids = _match_calls(restored[answer][-1], sent_back)
                    history += [*restored[answer][:-1], last_round]
            elif message.role == "tool" and (call_id := message.call_id) is not None:
                if call_id in ids or not is_relayed(call_id):  # else its call is not in the history
                    history.append(replace(message, call_id=ids.get(call_id) or provider_id(call_id)))
            elif message.calls:
                # A provider refuses a call with no result, and clients send server calls back without one.
                calls = [call for call in message.calls if call.id in answered or not is_relayed(call.id)]
                ids = {call.id: provider_id(call.id) for call in calls}
                if calls or message.text or message.attachments:
                    history.append(replace(message, calls=[replace(call, id=ids[call.id]) for call in calls]))
            else:
                history.append(message)
        return history

    def _add_answer(self, at: int, message: Message, calls: list[ToolCall], *, is_pending: bool) -> None:
        fingerprint = self.fingerprint(message.text, calls)
        if fingerprint.tag and self.answers and self.answers[-1].fingerprint.tag == fingerprint.tag:
            self.answers[-1].positions.append(at)
        else:
            server_id = next((call.id for call in message.calls if is_relayed(call.id)), "")
            run_token = server_id.removeprefix(SERVER_CALL_PREFIX)[:TOKEN_LENGTH]
            self.answers.append(PastAnswer([at], fingerprint, run_token, bool(calls), is_pending, message.rounds))


def _match_calls(round: Round, sent_back: list[ToolCall]) -> tuple[Round, dict[str, str]]:
    """The round without the client's calls that were not sent back, and the provider's id for each that was."""
    pairs = list(zip(round.response.calls, round.results, strict=True))
    unmatched = {call.shown_id: call for call, result in pairs if not result}
    ids = {call.id: unmatched.pop(call.id).id for call in sent_back if call.id in unmatched}
    for call in sent_back:  # rewritten ids are matched by name, in order
        if call.id not in ids and (key := next((k for k, made in unmatched.items() if made.name == call.name), None)):
            ids[call.id] = unmatched.pop(key).id
    pairs = [(call, result) for call, result in pairs if call.shown_id not in unmatched]
    return Round(replace(round.response, calls=[call for call, _ in pairs]), [result for _, result in pairs]), ids


def _client_calls(message: Message) -> list[ToolCall]:
    return [call for call in message.calls if not is_relayed(call.id)]


def _canonical(arguments: str) -> str:
    """Arguments in one spelling, since frameworks parse them and write them out again, 1.0 as 1."""
    try:
        return json.dumps(json.loads(arguments or "{}", parse_int=float), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
