"""Finds the tools that fit a text, for catalogs too large to offer whole."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import Stemmer

from gateway.protocol.prompt import ToolDefinition

FIRST_OFFER = 20
SEARCH_RESULTS = 10

SEARCH_TOOL = ToolDefinition(
    "search_tools",
    "Find more tools. Only a few of the available tools are listed, so use this whenever none of them does exactly "
    "what is needed, and before telling the user that something cannot be done. The tools that it finds can be called "
    "in your next turn. Search once for each distinct action; if nothing fits, try again with synonyms.",
    {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "description": "Keywords for the action and the kind of thing, as API docs would word them, in the "
                "language of the other tools: 'delete remove calendar event'. Leave out names, ids and other values.",
            }
        },
        "required": ["query"],
        "additionalProperties": False,
    },
)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]")


class ToolIndex:
    def __init__(self, definitions: Sequence[ToolDefinition]) -> None:
        self._names = [definition.name for definition in definitions]
        self._stemmer = Stemmer.Stemmer("english")
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        for position, tool in enumerate(definitions):
            for term, count in Counter(self._terms(tool.name) * 2 + self._terms(tool.description)).items():
                self._postings[term][position] = count / (count + 1.2)

    def _terms(self, text: str) -> list[str]:
        return list(self._stemmer.stemWords([word.lower() for word in _WORD.findall(text)]))

    def search(self, text: str, limit: int) -> list[str]:
        """The names of the tools that match at all, best first."""
        scores: dict[int, float] = defaultdict(float)
        for term in self._postings.keys() & self._terms(text):
            rarity = math.log(1 + len(self._names) / len(self._postings[term]))
            for position, weight in self._postings[term].items():
                scores[position] += weight * rarity
        return [self._names[position] for position in heapq.nlargest(limit, scores, key=scores.__getitem__)]
