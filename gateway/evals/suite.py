"""Collects an eval file's cases, and checks them against the config's tools."""

from collections.abc import Iterator, Mapping
from itertools import count

from gateway.auth.grants import any_of
from gateway.config.checks import Findings
from gateway.config.problem import choices
from gateway.config.settings import Settings
from gateway.evals.file import Case, EvalFile, Expectations, ExpectedCall
from gateway.tools.tool import Tool

_SET_BY_EVAL = ("model", "messages", "stream", "user", "n")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_UNAVAILABLE = "its MCP server does not answer, or lists no such tool"


def all_cases(file: EvalFile, settings: Settings) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for case in (*file.cases, *_example_cases(file, settings)):
        name = " ".join((case.name or str(case.conversation[-1].get("content"))).split())
        numbered = (f"{name} ({number})" for number in count(2))
        cases[next(each for each in numbered if each not in cases) if name in cases else name] = case
    return cases


def _example_cases(file: EvalFile, settings: Settings) -> Iterator[Case]:
    is_chosen = any_of(file.examples)
    for service in settings.services:
        for name, tool in service.tools.items():
            for example in tool.examples if is_chosen(name) else ():
                call = ExpectedCall(name=name, arguments=example.arguments)
                expect = Expectations(calls=[call]) if example.call else Expectations(no_calls=[name])
                yield Case(name=f"{name}: {example.user}", user=example.user, expect=expect)


def check(file: EvalFile, settings: Settings, tools: Mapping[str, Tool]) -> Findings:
    """Finds mistakes, such as a misspelt tool, that would make a case always fail or always pass."""
    if not file.model:
        yield ("model",), "missing. A model or an agent; or use --model"
    if not (file.cases or file.examples):
        yield ("cases",), "missing. A list of cases, each with `user` and `expect`"
    for name in file.options.keys() & _SET_BY_EVAL:
        yield ("options", name), "is set by the eval"
    if file.key and file.key not in settings.config.keys:
        yield ("key",), f"names no key in the config. {choices(file.key, settings.config.keys)}"
    having = [name for service in settings.services for name, tool in service.tools.items() if tool.examples]
    for index, pattern in enumerate(file.examples):
        if not (chosen := list(filter(any_of([pattern]), having))):
            yield ("examples", index), f"matches no tool that has examples. {choices(pattern, having)}"
        for name in chosen:
            if not tools[name].definition:
                yield ("examples", index), f"{name} cannot be offered: {_UNAVAILABLE}"
    for index, case in enumerate(file.cases):
        for path, message in _check_case(case, tools, [*tools, *settings.config.agents]):
            yield ("cases", index, *path), message


def _check_case(case: Case, tools: Mapping[str, Tool], callable_names: list[str]) -> Findings:
    if bool(case.user) == bool(case.messages):
        yield (), "must have either user or messages"
    for index, message in enumerate(case.messages):
        if message.get("role") not in _ROLES:
            yield ("messages", index, "role"), f"must be one of {', '.join(_ROLES)}"
    if case.expect.calls is None and not (case.expect.no_calls or any(case.expect.answer_contains)):
        yield ("expect",), "expects nothing, so the case cannot fail; add calls, no_calls or answer_contains"
    for name in case.errors.keys() & case.replies.keys():
        yield ("errors", name), "is in replies too"
    for field, names in (("replies", case.replies), ("errors", case.errors)):
        for name in names.keys() - tools.keys():
            yield (field, name), f"names no tool. {choices(name, tools)}"
    for index, pattern in enumerate(case.expect.no_calls):
        matching = list(filter(any_of([pattern]), callable_names))
        if not matching:
            yield ("expect", "no_calls", index), f"matches no tool. {choices(pattern, callable_names)}"
        elif all(name in tools and not tools[name].definition for name in matching):
            yield ("expect", "no_calls", index), _UNAVAILABLE
    for index, call in enumerate(case.expect.calls or ()):
        path, tool = ("expect", "calls", index), tools.get(call.name)
        if call.name not in callable_names:
            yield path, f"names no tool. {choices(call.name, callable_names)}"
        elif tool and not tool.parameters:
            yield path, _UNAVAILABLE
        elif tool and tool.parameters:
            properties = tool.definition.parameters["properties"] if tool.definition else {}
            absent = {name for name, value in call.arguments.items() if value is None} & properties.keys()
            given = {name: value for name, value in call.arguments.items() if name not in absent}
            for name in absent:
                if isinstance(properties[name], dict) and properties[name].get("default") is not None:
                    yield (*path, "arguments", name), "is never absent, since it has a default; expect that value"
            for fault in tool.parameters.faults(given, partial=True):
                yield (*path, "arguments"), fault
