"""The scripted model."""

import itertools
import json
from dataclasses import dataclass, field

from tests.harness.backend import Backend, Gate, streamed

_serial = itertools.count(1)
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class Say:
    """One response of the model. `pause` holds back the end of a stream, or all of a plain reply."""

    text: str | None = None
    calls: list = field(default_factory=list)
    finish: str | None = None
    usage: dict | None = field(default_factory=USAGE.copy)
    reasoning: str | None = None
    pause: Gate | None = None


def call(tool, arguments=None, /, **named):
    """A call with the given arguments, or with exactly the given text for them."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or named)
    return {"id": f"call_{next(_serial):020}", "type": "function", "function": {"name": tool, "arguments": text}}


def calls(*made, text=None):
    return Say(text, list(made))


def calling(*made):
    """A script that answers each user message with these calls, under new ids, and their results with "Done."."""

    def step(seen):
        if seen.json["messages"][-1]["role"] == "tool":
            return "Done."
        return calls(*(call(each["function"]["name"], each["function"]["arguments"]) for each in made))

    return step


def event(data):
    return b"data: " + json.dumps(data).encode() + b"\n\n"


def pieces(text, size=4):
    return [text[at : at + size] for at in range(0, len(text or ""), size)]


async def chat_reply(say, seen):
    request = seen.json
    envelope = {"id": f"chatcmpl-{next(_serial)}", "created": 1, "model": request["model"]}
    finish = say.finish or ("tool_calls" if say.calls else "stop")
    reasoning = {"reasoning_content": say.reasoning} if say.reasoning is not None else {}
    if not request.get("stream"):
        if say.pause:
            await say.pause.wait()
        message = {"role": "assistant", "content": say.text, **reasoning}
        message |= {"tool_calls": say.calls} if say.calls else {}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**envelope, "object": "chat.completion", "choices": [choice], "usage": say.usage}
    envelope["object"] = "chat.completion.chunk"

    def chunk(delta, finish=None):
        return event({**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    frames = [chunk({"role": "assistant", **reasoning}), *(chunk({"content": piece}) for piece in pieces(say.text))]
    for index, made in enumerate(say.calls):
        frames.append(
            chunk({"tool_calls": [{**made, "index": index, "function": made["function"] | {"arguments": ""}}]})
        )
        for piece in pieces(made["function"]["arguments"]):
            frames.append(chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
    frames += [*([say.pause] if say.pause else []), chunk({}, finish)]
    if say.usage and (request.get("stream_options") or {}).get("include_usage"):
        frames.append(event({**envelope, "choices": [], "usage": say.usage}))
    return streamed(*frames, b"data: [DONE]\n\n")


class Model(Backend):
    """Answers with its script's steps in order, and then repeats the last.

    A step is text, a Say, anything that a Backend may reply, or a function of the Seen that gives one of those.
    """

    def __init__(self, path="/v1/chat/completions", encode=chat_reply):
        super().__init__()
        self.base_url = f"{self.url}/v1"
        self._encode = encode
        self._steps = ["Hello."]
        self.on(f"POST {path}", self._answer)

    def script(self, *steps):
        self._steps = list(steps)

    def _answer(self, seen):
        step = self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
        step = step(seen) if callable(step) else step
        step = Say(step) if isinstance(step, str) else step
        return self._encode(step, seen) if isinstance(step, Say) else step

    @property
    def requests(self):
        return [seen.json for seen in self.seen]

    def results(self, request=-1):
        """What the tools told the model, in the given request."""
        return [message["content"] for message in self.requests[request]["messages"] if message["role"] == "tool"]

    def offered(self, request=-1):
        """The names of the tools that the given request offered the model."""
        return [tool.get("function", tool)["name"] for tool in self.requests[request].get("tools", ())]
