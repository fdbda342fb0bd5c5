"""Finds the gateway's past answers in a client's history, however an SDK has re-serialised them."""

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

MAX_ANSWERS = 64  # the latest so many are looked up
TOKEN_LENGTH = 16  # of the part of a relayed call's id that names its run
_encode = msgspec.json.Encoder(order="sorted").encode
_is_counted = re.compile(r"^$|(?:^|[_:.-]|call)\d{1,5}$").search  # an id that other turns have too, such as call_0


class Fingerprint(Struct):
    """The digests by which an answer is recognised when the client sends it back."""

    words: str  # of the answer and all messages before it; other people's conversations may have the same
    tag: str = ""  # from the ids of its calls to the client, if the gateway made them
    provider_ids: str = ""  # of those calls' ids, if they are a provider's and look unique
    # For each tool called: of its name and the user's last message, which even a much altered history still has.
    steps: frozenset[str] = frozenset()


class PastAnswer(Struct, eq=False):
    positions: list[int]  # of its messages, since a framework may split an answer by call
    fingerprint: Fingerprint
    run_token: str  # from the relayed server calls, if the client echoed them
    has_calls: bool  # to the client's tools
    is_pending: bool  # the user has said nothing since
    rounds: list[Round] | None  # if its API has stored them


class Conversation:
    def __init__(self, request: ClientRequest, is_named: bool) -> None:
        self.answers: list[PastAnswer] = []  # without plain text that is older than the latest MAX_ANSWERS
        self._messages = messages = request.messages
        self._is_named = is_named
        self._instructions, self._dialogue = hashlib.sha256(), hashlib.sha256()
        self._question = b""
        latest = set([at for at, message in enumerate(messages) if message.role == "assistant"][-MAX_ANSWERS:])
        questions = [at for at, message in enumerate(messages) if message.role == "user" and not message.automatic]
        for position, message in enumerate(messages):
            role, rest = message.role, message.attachments
            if role == "assistant":
                rest = []
                if position in latest or message.calls or message.rounds:
                    rest += self._add_answer(position, message, not questions or position > questions[-1])
            elif message.call_id and is_relayed(message.call_id):
                continue
            words = _encode((role, message.text.strip(), rest))
            (self._instructions if role in ("system", "developer") else self._dialogue).update(words)
            if role == "user" and not message.automatic:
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
        steps = frozenset(digest(question, name) for name in {call.name for call in calls})
        return Fingerprint(words, tag, provider_ids, steps)

    def with_rounds(self, restored: Mapping[PastAnswer, list[Round]]) -> History:
        """The history for a provider: rounds replace some answers, and ids are the provider's."""
        history: History = []
        answered = {message.call_id for message in self._messages}
        replaced = {position: answer for answer in restored for position in answer.positions}
        ids: dict[str | None, str] = {}  # the provider's id for each of the latest answer's calls, by the client's id
        for position, message in enumerate(self._messages):
            if answer := replaced.get(position):
                if position == answer.positions[0]:
                    echoed = [call for part in answer.positions for call in _client_calls(self._messages[part])]
                    last, ids = _matched(restored[answer][-1], echoed)
                    history += [*restored[answer][:-1], last]
                continue
            if message.role == "tool" and (call_id := message.call_id) is not None:
                if is_relayed(call_id) and call_id not in ids:
                    continue
                message = replace(message, call_id=ids.get(call_id) or provider_id(call_id))
            elif message.calls:
                calls = [call for call in message.calls if not is_relayed(call.id) or call.id in answered]
                ids = {call.id: provider_id(call.id) for call in calls}
                if not (calls or message.text or message.attachments):
                    continue
                message = replace(message, calls=[replace(call, id=ids[call.id]) for call in calls])
            history.append(message)
        return history

    def _add_answer(self, position: int, message: Message, is_pending: bool) -> list[str]:
        """Returns the names of the client's tools that it calls."""
        calls = _client_calls(message)
        fingerprint = self.fingerprint(message.text, calls)
        if fingerprint.tag and self.answers and self.answers[-1].fingerprint.tag == fingerprint.tag:
            self.answers[-1].positions.append(position)
        else:
            relayed = next((call.id for call in message.calls if is_relayed(call.id)), "")
            run_token = relayed.removeprefix(SERVER_CALL_PREFIX)[:TOKEN_LENGTH]
            self.answers.append(PastAnswer([position], fingerprint, run_token, bool(calls), is_pending, message.rounds))
        return [call.name for call in calls]


def _matched(round: Round, echoed: list[ToolCall]) -> tuple[Round, dict[str | None, str]]:
    """The round without the client calls that were not sent back, and the provider's id for each that was."""
    pairs = list(zip(round.response.calls, round.results, strict=True))
    unmatched = {call.shown_id: call for call, result in pairs if not result}
    ids: dict[str | None, str] = {call.id: unmatched.pop(call.id).id for call in echoed if call.id in unmatched}
    for call in echoed:  # rewritten ids are matched by name, in order
        if call.id not in ids and (key := next((k for k, made in unmatched.items() if made.name == call.name), None)):
            ids[call.id] = unmatched.pop(key).id
    pairs = [(call, result) for call, result in pairs if call.shown_id not in unmatched]
    response = replace(round.response, calls=[call for call, _ in pairs])
    return Round(response, [result for _, result in pairs]), ids


def _client_calls(message: Message) -> list[ToolCall]:
    return [call for call in message.calls if not is_relayed(call.id)]


def _canonical(arguments: str) -> str:
    """Arguments in one spelling, since frameworks parse them and write them out again, 1.0 as 1."""
    try:
        return json.dumps(json.loads(arguments or "{}", parse_int=float), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
