"""Finds what makes models call tools badly."""

from gateway.config.settings import Problem, Settings


def lint(settings: Settings) -> list[Problem]:
    return [
        settings.problem(service.service, ("tools", name), "has no description. Say when to use it, and when not.")
        for service in settings.services
        for name, tool in service.tools.items()
        if not service.mcp and not tool.description
    ]
