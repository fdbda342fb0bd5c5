"""Ranks a set of tools for a text: by words, and by meaning too where there are embeddings."""

import heapq
import math
from collections.abc import Sequence

from gateway.core.prompt import ToolDefinition
from gateway.tools.search.words import MAX_WEIGHT, ToolDocument, WordIndex, spaced

MAX_TEXT = 1000  # characters of a tool or of a query that are read
_WORD_WORTH = 1.5  # of the best match of one word, in standard deviations of closeness; see benchmarks/retrieval


class ToolIndex:
    def __init__(self, definitions: Sequence[ToolDefinition]) -> None:
        documents = [ToolDocument.of(definition) for definition in definitions]
        self._names = [document.name for document in documents]
        self._words = WordIndex(documents)
        self.passages = [_passage(*pair) for pair in zip(definitions, documents, strict=True)]

    def search(self, text: str, limit: int, closeness: Sequence[int] = ()) -> list[str]:
        """The best tools' names, best first. Without `closeness`, only those that share a word with the text.

        `closeness` is that of each of the `passages` to the text, on any scale: models differ in theirs.
        """
        scores: Sequence[float] = self._words.scores(text)
        if closeness:
            mean = sum(closeness) / len(closeness)
            spread = math.dist(closeness, [mean] * len(closeness)) / math.sqrt(len(closeness)) or 1
            worth = _WORD_WORTH * spread / MAX_WEIGHT
            scores = [close + worth * score for close, score in zip(closeness, scores, strict=True)]
        best = heapq.nlargest(limit, range(len(scores)), key=scores.__getitem__)
        return [self._names[position] for position in best if closeness or scores[position]]


def _passage(tool: ToolDefinition, document: ToolDocument) -> str:
    """The text that stands for a tool's meaning. Vectors are stored by text, so a change here renews them."""
    examples = document.examples and f" {document.examples[: MAX_TEXT // 2]}"
    return f"{spaced(tool.name)}: {tool.description}"[: MAX_TEXT - len(examples)] + examples


def clipped(text: str) -> str:
    """Both ends of a long text, since the question may come before or after what is pasted."""
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]} {text[-MAX_TEXT // 2 :]}"
