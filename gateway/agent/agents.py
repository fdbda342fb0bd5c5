"""The config's agents, each as one caller gets it: with only the tools and sub-agents that the caller is granted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from msgspec import Struct

from gateway.auth.grants import Grant, any_of
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.config.gateway import AgentConfig
from gateway.config.keys import LoopConfig
from gateway.core.messages import ToolResult
from gateway.core.prompt import ToolDefinition
from gateway.providers.router import Route, Router
from gateway.tools.builtin import BuiltinTool
from gateway.tools.toolset import Toolset, Toolsets

_TASK = {
    "type": "string",
    "description": "What the agent is to do, with every name, id and fact that it needs: it sees nothing else.",
}
_PARAMETERS = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}


class Agent(Struct):
    """What serves a request. A plain model is an agent with no instructions."""

    route: Route
    toolset: Toolset
    loop: LoopConfig
    instructions: str = ""

    def bind(self, principal: Principal) -> Principal:
        """The caller with this agent's `loop` settings in its key, which is where a run reads them."""
        return replace(principal, key=replace(principal.key, loop=self.loop))


class Subagent(BuiltinTool):
    """An agent as another agent's tool. A call to it runs a nested loop, and only the calls made there are executed."""

    def __init__(self, name: str, description: str, agent: Agent) -> None:
        description = description or f"Hands a task to the {name} agent, and returns its answer."
        super().__init__(ToolDefinition(name, description, _PARAMETERS), _needs_a_loop)
        self.agent = agent


class Agents:
    def __init__(self, configs: Mapping[str, AgentConfig], router: Router, toolsets: Toolsets) -> None:
        self.configs = configs
        self._router = router
        self._toolsets = toolsets
        self._built = lru_cache(maxsize=1024)(self._build)

    def of(self, name: str, key: Key, wanted: Sequence[str] | None = None, hidden: Collection[str] = ()) -> Agent:
        """The agent as this key gets it. A request's `wanted` and `hidden` narrow only its top level of tools."""
        own = self._toolsets.of(key, ("*",) if wanted is None else wanted, hidden)
        subagents = [other for other in self.configs[name].agents if other not in hidden]
        if wanted is not None:
            subagents = list(filter(any_of(wanted), subagents))
        capped = frozenset(key.config.loop.model_fields_set if key.config.loop else ())
        return self._built(name, own, tuple(subagents), self._toolsets.of(key), key.models_granted, key.loop, capped)

    def _build(
        self,
        name: str,
        own: Toolset,
        subagents: tuple[str, ...],
        granted: Toolset,
        models: Grant | None,
        loop: LoopConfig,
        capped: frozenset[str],
    ) -> Agent:
        config, nested = self.configs[name], []
        for other in filter(models.allows if models else None, subagents):
            agent = self._built(other, granted, tuple(self.configs[other].agents), granted, models, loop, capped)
            nested.append(Subagent(other, self.configs[other].description, agent))
        toolset = own.narrowed(Grant(tuple(config.tools)).allows, {tool: tool.agent.toolset for tool in nested})
        return Agent(self._router.route(config.model), toolset, _loop(config, loop, capped), config.instructions)


def _loop(config: AgentConfig, callers: LoopConfig, capped: frozenset[str]) -> LoopConfig:
    """`capped` are the fields that the caller's key or team sets. An agent may lower those, but not raise them."""
    own = {field: getattr(config.loop, field) for field in config.loop.model_fields_set} if config.loop else {}
    own |= {field: min(own[field], getattr(callers, field)) for field in capped & own.keys()}
    return callers.model_copy(update=own)


async def _needs_a_loop(arguments: str) -> ToolResult:
    raise TypeError("a sub-agent is run by its caller's loop, not by the executor")
