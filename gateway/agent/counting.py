"""Counts the tokens that a request's first round would send, without running it."""

from gateway.agent.requester import prompt_of
from gateway.agent.run import RunRequest
from gateway.agent.tool_choice import ToolChoicePlan
from gateway.agent.visible_tools import VisibleTools
from gateway.execution.services import Services
from gateway.memory.memory import Memory


async def count_tokens(run_request: RunRequest, services: Services) -> int:
    """Count the prompt with all that the gateway adds: instructions, server tools, and rounds from memory."""
    request, principal, agent = run_request.request, run_request.principal, run_request.agent
    memory = Memory(services.store, principal, request, services.config.memory.ttl)
    await memory.recall(look_up=run_request.remembers, fails_on_outage=False, tools=agent.toolset.reachable)
    tools = VisibleTools(agent.toolset, request, agent.loop.max_tools)
    if tools.searches:
        await tools.choose(memory.history, ToolChoicePlan(request.tool_choice, has_tools=True).named, None)
    tools.offer_reading(services.store, memory.rounds)
    prompt = prompt_of(request, agent, memory.history, tools.definitions, request.tool_choice)
    prompt.stream = False
    return await agent.route.count_tokens(prompt)
