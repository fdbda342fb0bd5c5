"""What the tests of providers share: asking a router for one round, and a model's odd replies."""

import pytest
from aiohttp import web

from gateway.core.errors import ApiError
from gateway.wire.chat.output import new_envelope
from tests.harness.backend import streamed
from tests.harness.gateway import fold
from tests.harness.model import event
from tests.harness.rounds import DONE, Notes, chunk, prompt

KEY = "sk-upstream-0123456789"
ROLE, HI, STOP = event(chunk({"role": "assistant"})), event(chunk({"content": "Hi"})), event(chunk(finish="stop"))


async def ask(router, name="one", notes=None, **rest):
    return await router.route(name).ask(prompt(**rest), new_envelope(name), notes or Notes())


async def failure(*asked, **rest):
    """The error that `ask` raises."""
    with pytest.raises(ApiError) as caught:
        await ask(*asked, **rest)
    return caught.value


def refuse(status, message="No.", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


ORDER = '{"id": "A"}'


def stream_of(*chunks):
    return streamed(*map(event, chunks), DONE)


def text_of(answer):
    return fold(answer)["text"] if isinstance(answer, list) else answer.choices[0].message.content


NO_FORCING = 'tool_choice: type "tool" and "any" are not supported for this model.'


def invalid(message, param=None):
    return refuse(400, message, type="invalid_request_error", param=param)
