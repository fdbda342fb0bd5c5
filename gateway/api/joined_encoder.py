"""What the APIs that make one message of all a run's rounds have in common."""

from gateway.core.encoder import ResponseEncoder
from gateway.core.messages import Json, ModelResponse


class JoinedEncoder(ResponseEncoder):
    def __init__(self, *, holds_text: bool) -> None:
        super().__init__()
        self._holds_text = holds_text  # only the last round's text is sent, and at the end
        self._texts: list[str] = []  # of each round that the client gets any from
        self._usage: Json = {}
        self._rounds = 0
        self._muted_rounds = 0  # so many of an earlier try's rounds are not shown, since the client has this try's

    def restart(self) -> None:
        self._muted_rounds = self._rounds if self._texts and not self._holds_text else 0
        self._rounds, self._usage = 0, {}

    def _is_muted(self, response: ModelResponse) -> bool:
        """Whether to hide this round of an earlier try. The final answer is always shown."""
        if not response.calls:
            self._muted_rounds = 0
        return self._muted_rounds > 0

    def _add_round(self, response: ModelResponse, text: str | None) -> None:
        if self._holds_text:
            self._texts.clear()
        if self._muted_rounds:
            self._muted_rounds -= 1
        elif text:
            self._texts.append(text)
        self._rounds += 1
        self.add_usage(response)


def summed(total: Json, more: Json) -> Json:
    """Merge two objects, such as usages: numbers add up and lists join at any depth, and else the later value wins."""
    if not total:
        return more
    merged = dict(total)
    for name, value in more.items():
        before = total.get(name)
        if isinstance(before, dict) and isinstance(value, dict):
            merged[name] = summed(before, value)
        elif {type(before), type(value)} in ({int}, {float}, {int, float}, {list}):
            merged[name] = before + value
        elif value is not None:
            merged[name] = value
    return merged
