"""Which server tools a run may call."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from gateway.auth.grants import Grant, any_of, is_pattern
from gateway.auth.key import Key
from gateway.core.errors import ApiError
from gateway.tools.catalog import Catalog
from gateway.tools.search.index import ToolIndex
from gateway.tools.search.semantic import Payer, SemanticSearch
from gateway.tools.tool import Tool

_MAX_PATTERNS = 1000  # characters in a request: compiling them holds up the whole worker


class Toolset:
    """A set of tools, with all that requests need of it worked out once."""

    def __init__(
        self,
        tools: Iterable[Tool],
        semantic: SemanticSearch | None = None,
        subagents: Mapping[Tool, "Toolset"] | None = None,
    ) -> None:
        """`subagents` are further tools, each with the toolset of the loop that it runs."""
        subagents = subagents or {}
        self._semantic = semantic
        offered = [(tool, tool.definition) for tool in (*tools, *subagents)]
        self.tools = {tool.name: tool for tool, definition in offered if definition}
        self.unavailable = {tool.name: tool for tool, definition in offered if not definition}
        self.definitions = {definition.name: definition for _, definition in offered if definition}
        self.subagents = [tool.name for tool in subagents]
        self.reachable: dict[str, Tool] = self.tools  # at any depth
        for inner in subagents.values():
            self.reachable = inner.reachable | self.reachable
        self.caller_headers = sorted({header for tool in self.reachable.values() for header in tool.caller_headers})
        self.needs_journal = any(tool.writes or tool.config.approval for tool in self.reachable.values())
        self._indexing: asyncio.Task[ToolIndex] | None = None

    def narrowed(self, keeps: Callable[[str], bool], subagents: Mapping[Tool, "Toolset"]) -> "Toolset":
        return Toolset([tool for name, tool in self.tools.items() if keeps(name)], self._semantic, subagents)

    async def index(self) -> ToolIndex:
        self._indexing = self._indexing or asyncio.create_task(
            asyncio.to_thread(ToolIndex, [*self.definitions.values()])
        )
        return await asyncio.shield(self._indexing)

    async def rank(self, payer: Payer | None, text: str, limit: int) -> list[str]:
        """The names of the best matches for a text. `payer` is charged for its embedding; without one, words decide."""
        index = await self.index()
        closeness = await self._semantic.closeness(index, text, payer) if self._semantic and payer else ()
        return index.search(text, limit, closeness)


class Toolsets:
    def __init__(self, catalog: Catalog, semantic: SemanticSearch | None) -> None:
        self._catalog = catalog
        self._select = lru_cache(maxsize=1024)(self._selection)
        # Many keys and requests come to the same tools.
        self._shared = lru_cache(maxsize=64)(lambda _version, tools: Toolset(tools, semantic))

    def of(self, key: Key, wanted: Sequence[str] = ("*",), hidden: Iterable[str] = ()) -> Toolset:
        # Only what can matter is passed on, since clients choose these names and the cache keeps them.
        tools = self._catalog.tools
        wanted = [entry for entry in wanted if entry == "*" or entry in tools or is_pattern(entry)]
        hidden = frozenset(name for name in hidden if name in tools)
        return self._select(self._catalog.version, key.tools_granted, tuple(wanted), hidden)

    def _selection(self, version: int, granted: Grant, wanted: tuple[str, ...], hidden: frozenset[str]) -> Toolset:
        if sum(map(len, filter(is_pattern, wanted))) > _MAX_PATTERNS:
            message = f"The patterns that narrow the tools may have {_MAX_PATTERNS:,} characters in all."
            raise ApiError(400, message, param="server_tools")
        is_wanted = any_of(wanted)
        tools = self._catalog.tools.items()
        return self._shared(
            version,
            tuple(t for name, t in tools if granted.allows(name, t.writes) and is_wanted(name) and name not in hidden),
        )
