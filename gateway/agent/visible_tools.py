"""Which of a run's server tools the model is shown."""

from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from gateway.core.content import UnparsedMessages
from gateway.core.messages import Round, ToolResult
from gateway.core.prompt import History, ToolDefinition
from gateway.core.reading import BAD_JSON
from gateway.core.request import ClientRequest
from gateway.execution.call import CallContext
from gateway.store.base import Store
from gateway.tools.builtin import BuiltinTool
from gateway.tools.kept_results import READ_RESULT, read_result
from gateway.tools.search import FIRST_OFFER, SEARCH_RESULTS, SEARCH_TOOL
from gateway.tools.search.index import clipped
from gateway.tools.search.offer import offer_for
from gateway.tools.tool import Tool
from gateway.tools.toolset import Toolset

PROVIDER_TOOL_LIMIT = 128
# For when a built-in tool's name is taken:
_SPARE_SEARCH_TOOL = replace(SEARCH_TOOL, name="search_server_tools", encodings={})
_SPARE_READ_RESULT = replace(READ_RESULT, name="read_server_result", encodings={})


class _Query(msgspec.Struct):
    query: str


class VisibleTools:
    """All of a small toolset. Of one past `max_tools`, a search tool and the best matches, though all can be called."""

    def __init__(self, toolset: Toolset, request: ClientRequest, max_tools: int) -> None:
        self.toolset = toolset
        self._request = request
        self._room = max(1, PROVIDER_TOOL_LIMIT - len(request.client_tools))
        self._first_count = min(FIRST_OFFER, max_tools - 1, self._room - 1)
        self._rank: Callable[[str, int], Awaitable[list[str]]] | None = None
        self.searches = len(toolset.tools) > min(max_tools, self._room)
        self.search_tool = _SPARE_SEARCH_TOOL if self._is_taken(SEARCH_TOOL.name) else SEARCH_TOOL
        self.read_tool = _SPARE_READ_RESULT if self._is_taken(READ_RESULT.name) else READ_RESULT
        self._reader: BuiltinTool | None = None
        self.definitions: list[ToolDefinition] = [] if self.searches else list(toolset.definitions.values())

    async def choose(self, history: History, named: Iterable[str], context: CallContext | None) -> None:
        """Choose which tools of a large toolset the model sees first. The request insists on those `named`."""
        toolset = self.toolset
        self._rank = partial(toolset.rank, context)
        parts = [part for part in history if not isinstance(part, UnparsedMessages)] or self._request.messages
        index, reader = await toolset.index(), self.read_tool.name
        offer = await offer_for(parts, index, toolset.definitions, self._first_count, self._rank, reader)
        self.add([*toolset.subagents, *offer, *named])

    def add(self, names: Sequence[str]) -> None:
        """Show more tools. They go last, which keeps the prompt's start the same, and may push out the oldest."""
        if not self.searches:  # all are shown, as when a run is replayed under a smaller grant
            return
        shown = {definition.name: definition for definition in self.definitions[1:]}
        known = ChainMap(self.toolset.definitions, {self.read_tool.name: self.read_tool})
        shown |= {name: known[name] for name in names if name in known}
        self.definitions = [self.search_tool, *list(shown.values())[max(0, len(shown) + 1 - self._room) :]]

    def offer_reading(self, store: Store, rounds: list[Round]) -> None:
        """Add `read_result` once these rounds hold a cut result. Until then it would only cost tokens."""
        if not any(result and result.kept for round in rounds for result in round.results):
            return
        self._reader = BuiltinTool(self.read_tool, partial(read_result, store, rounds))
        if self.read_tool not in self.definitions and (self.searches or len(self.definitions) < self._room):
            self.definitions = [*self.definitions, self.read_tool]
            self.add(())  # makes room

    def tool(self, name: str) -> Tool | None:
        """The tool that the model may call under this name."""
        if self.searches and name == self.search_tool.name:
            return BuiltinTool(self.search_tool, self._search)
        return self._reader if name == self.read_tool.name else self.toolset.tools.get(name)

    def _is_taken(self, name: str) -> bool:
        return name in self._request.client_tool_names or name in self.toolset.tools

    async def _search(self, arguments: str) -> ToolResult:
        try:
            query = msgspec.json.decode(arguments, type=_Query).query
        except BAD_JSON:
            return ToolResult("invalid", 'The arguments must be a JSON object such as {"query": "refund an order"}.')
        found = await self._rank(clipped(query), SEARCH_RESULTS) if self._rank else []
        if not found:
            return ToolResult("ok", "No tool matches. Try other words, or tell the user that this cannot be done.")
        return ToolResult("ok", f"These tools can now be called: {', '.join(found)}.", found=found)
