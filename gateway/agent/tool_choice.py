"""A request's tool choice, as it changes over a run and as the gateway enforces it."""

from gateway.core.options import ToolChoice


class ToolChoicePlan:
    def __init__(self, first: ToolChoice | None, *, has_tools: bool) -> None:
        self.first = self.later = first  # for the first round, and for those after it
        self.allowed: frozenset[str] | None = None  # None: all
        self.named: tuple[str, ...] = ()  # the tools that the choice names
        if not (first and has_tools):  # without server tools there is one round, and the upstream judges the choice
            return
        if first.fault:
            raise first.fault
        self.named = tuple(tool.name for tool in first.tools)
        # No later round forces a call, or the model could not stop calling.
        if first.form in ("none", "allowed_tools"):
            self.later, self.allowed = ToolChoice(first.form, first.tools), frozenset(self.named)
        else:
            self.later = ToolChoice("auto")

    def allows(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed
