"""What several tests of tools share."""

from email import message_from_string

from aiohttp import web

KEYED = {"query": {"api_key": "key-0123456789"}, "headers": {"X-User": "{caller.user}"}}


def statuses(answer):
    return [each["status"] for each in answer.server_tool_calls]


def reply(data=None, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return (
        web.json_response(data, status=status, headers=headers)
        if data
        else web.Response(status=status, headers=headers)
    )


def in_turn(*replies):
    """A handler that gives these replies in order, and then repeats the last."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def body(data, content_type="application/json", status=200, **headers):
    return web.Response(status=status, body=data, headers={"content-type": content_type, **headers})


def form_parts(seen):
    """The parts of a multipart body, by name."""
    message = message_from_string(f"Content-Type: {seen.headers['content-type']}\n\n{seen.body.decode()}")
    return {part.get_param("name", header="content-disposition"): part for part in message.get_payload()}
