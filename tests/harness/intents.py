"""People who ask to be signed up, often in equal words, and a record of what became of each try.

Each try has an `x-request-id`, which the tool forwards. That is no part of who the caller is, so the gateway learns
nothing from it, but the API can tell for whom each write was made.
"""

import itertools
import json
import re
from dataclasses import dataclass, field

from tests.harness.agents import agent, ask, results_in
from tests.harness.gateway import tool
from tests.harness.model import Say, call, calls

KEY = {"secret": "app-secret", "tools": ["*"], "show_results": True}
SIGN_UP = tool("POST /sign-up", {"note": "string"}, headers={"x-request-id": "{caller.headers.x-request-id}"})

# Both of the desk's branches make the write, one directly and one through a further agent.
AGENTS = {
    "desk": agent("desk", agents=["clerk", "office"]),
    "office": agent("office", agents=["clerk"]),
    "clerk": agent("clerk", tools=["sign_up"]),
}

_wordings = itertools.count()


def fickle_model(request):
    """Gives every write new arguments, so that no two are equal, and tries up to three times until one succeeds."""
    results = results_in(request)
    if any("ticket-" in result for result in results) or len(results) >= 3:
        return Say(" ".join(results))
    match [message["content"] for message in request["messages"][:2]]:
        case ["desk", _]:
            task = f"wording {next(_wordings)}"
            return calls(ask("clerk", task), ask("office", task))
        case ["office", task]:
            return Say(results[0]) if results else calls(ask("clerk", task))
        case ["clerk", task]:
            return calls(call("sign_up", note=f"{task}, attempt {len(results)}"))
    return calls(call("sign_up", note=f"wording {next(_wordings)}"))


def repeating_model(request):
    """Makes the same call for everyone, and answers with its result."""
    results = results_in(request)
    return Say(results[0]) if results else calls(call("sign_up", note="the same"))


@dataclass(eq=False)
class Intent:
    """One write that one person wants, however many tries it takes."""

    name: str
    words: str = "Sign me up."
    user: str | None = None
    key: str | None = None  # its Idempotency-Key
    marks: bool = True  # its client marks retries, as the OpenAI SDKs do
    streams: bool = False
    model: str = "m"  # or the agent "desk"
    clock_steps: bool = False  # a clock is set while it asks, which may get anyone refused
    tries: list = field(default_factory=list, repr=False)

    @property
    def person(self):
        return self.user or self.name

    @property
    def body(self):
        body = {"model": self.model, "messages": [{"role": "user", "content": self.words}], "stream": self.streams}
        return body | ({"user": self.user} if self.user else {})

    @property
    def tickets(self):
        """The tickets that the API gave out for its writes."""
        return [ticket for each in self.tries for ticket in each.wrote]

    @property
    def ending(self):
        """What its client was told in the end."""
        last = self.tries[-1] if self.tries else None
        if last and last.refused:
            return "refused"
        if last and last.answered and not last.lost:
            return "ok" if last.shown else "unknown"
        return "429" if last and last.status == 429 else "no answer"


@dataclass(eq=False)
class Try:
    """One HTTP request, as seen from between the client and the gateway."""

    intent: Intent
    marked: bool
    start: float
    end: float = float("inf")  # when the gateway had finished with it, or died
    fault: str | None = None
    delayed: bool = False  # its replica was frozen, and read it only later
    stopped_after: bool = False  # its replica died or froze while it ran, or maybe before recording its end
    reply: bytes = b""  # all that the gateway sent, without the head
    status: int | None = None
    whole: bool = False  # the gateway sent the reply to its end
    lost: bool = False  # the client did not get all of it
    wrote: list = field(default_factory=list)  # the tickets that the API gave out for it

    def __post_init__(self):
        self.id = f"{self.intent.name}.{len(self.intent.tries)}"
        self.intent.tries.append(self)

    @property
    def shown(self):
        """The tickets that appear in the reply."""
        return set(re.findall(r"ticket-\d+", self.reply.decode()))

    @property
    def statuses(self):
        """Of the calls in a plain reply."""
        return [entry["status"] for entry in json.loads(self.reply)["server_tool_calls"]]

    @property
    def told_ok(self):
        """Whether the reply says that the write succeeded. A sub-agent's own `ok` does not count."""
        entries = re.findall(
            r'"name":"sign_up","arguments":"(?:\\.|[^"])*","round":.*?"status":"(\w+)"', self.reply.decode()
        )
        return bool(self.shown) or "ok" in entries

    @property
    def refused(self):
        return b"possible_duplicate" in self.reply

    @property
    def error(self):
        """The error in a plain reply, or the one that ended a stream."""
        found = re.search(r'\{"error":.*', self.reply.decode())
        return found and json.JSONDecoder().raw_decode(found[0])[0]["error"]

    @property
    def answered(self):
        return self.whole and not self.error

    def __str__(self):
        kind = ["marked"] * self.marked + ["keyed"] * bool(self.intent.key) + ["stream"] * self.intent.streams
        kind += ["delayed"] * self.delayed
        ending = "answered" if self.answered else self.error["code"] if self.error else "broke off"
        ending = f"{ending}, but lost" if self.whole and self.lost and self.status != 429 else ending
        return (
            f"{self.start:.2f}-{self.end:.2f} {self.id} user={self.intent.user} {kind} fault={self.fault}: "
            f"{self.status} {ending} wrote={self.wrote} shown={sorted(self.shown)}"
        )


def crowd(name, size, chance, model="m"):
    """Intents with equal words. Half name their user, and a few users ask twice."""
    intents = []
    for number in range(size):
        named = [intent.user for intent in intents if intent.user]
        user = chance.choice(named) if named and chance.random() < 0.15 else f"user-{name}-{number}"
        intents.append(
            Intent(
                f"{name}-{number}",
                f"Sign me up for {name}.",
                user if chance.random() < 0.5 else None,
                key=f"key-{name}-{number}" if chance.random() < 0.15 else None,
                marks=chance.random() < 0.6,
                streams=chance.random() < 0.4,
                model=model,
            )
        )
    return intents
