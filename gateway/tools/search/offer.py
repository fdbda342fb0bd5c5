"""Chooses which tools of a large toolset a conversation is offered.

Tools open a prompt, so any change to them loses the provider's cache of all that follows. The offer is therefore made
for the conversation's opening, and afterwards only grows at its end. It is worked out from the history alone, so each
turn comes to the same list as the turn before, on any replica and for any user.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping

from gateway.core.content import Message
from gateway.core.messages import Round
from gateway.core.prompt import ToolDefinition
from gateway.tools.search.index import ToolIndex, clipped

_MAX_TURNS = 16  # whose words are searched for
_ADDED = 3  # tools for a change of topic
# The bytes that changes of topic may take out of the cache, for each byte of the offer. That is 5% of ten requests.
_ALLOWANCE = 0.5

Step = tuple[str | Round, int]  # what the user said in one turn, or a restored round; and the history's size before it


async def offer_for(
    history: Iterable[Message | Round],
    index: ToolIndex,
    definitions: Mapping[str, ToolDefinition],
    count: int,
    rank: Callable[[str, int], Awaitable[list[str]]],
    reader: str,
) -> list[str]:
    """The names in the order in which they joined the offer.

    `rank` may use embeddings, and is called once. `reader` is the tool that joins after a result was cut.
    """
    steps = list(_steps(history))
    texts = [step for step, _ in steps if isinstance(step, str)][:_MAX_TURNS]
    opening = next((text for text in texts if index.search(text, 1)), texts[0] if texts else "")  # not a mere "Hi"
    offer = dict.fromkeys(await rank(opening, count))

    def size(names: Iterable[str]) -> int:
        return sum(definitions[name].size for name in names if name in definitions)

    lost = 0
    for step, before in steps:
        if isinstance(step, Round):
            offer |= dict.fromkeys(_used(step, reader))
        elif step == opening or step not in texts:
            continue
        elif len(offer) < count:
            offer |= dict.fromkeys(
                [name for name in index.search(step, count) if name not in offer][: count - len(offer)]
            )
        elif (room := _ALLOWANCE * size(offer) - lost - before) > 0:
            best = index.search(step, min(_ADDED, count))
            new = [name for name in best if name not in offer]
            if best and best[0] in new and size(new) <= room:
                offer |= dict.fromkeys(new)
                lost += before + size(new)
    return list(offer)


def _steps(history: Iterable[Message | Round]) -> Iterator[Step]:
    said: list[str] = []
    size = before = 0
    for part in history:
        if isinstance(part, Message) and part.role == "user":
            before = before if said else size
            said.append(part.text)
        elif said and (isinstance(part, Round) or part.role == "assistant"):
            yield _words(said), before
            said = []
        if isinstance(part, Round):
            yield part, size
            size += len(part.response.text or "") + sum(len(result.text) for result in part.results if result)
        else:
            size += len(part.text)
    if said:
        yield _words(said), before


def _words(said: list[str]) -> str:
    """The text to search for in a turn: its last two user messages, since clients may send context first."""
    return clipped(" ".join(map(clipped, said[-2:])))


def _used(round: Round, reader: str) -> Iterator[str]:
    """The tools that a restored round names to the model, which must therefore be on offer."""
    for call, result in round.answered():
        yield from (call.name, *result.found)
    if any(result and result.kept for result in round.results):
        yield reader
