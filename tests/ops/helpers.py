"""Raw connections to a gateway."""

import json
import socket

from tests.harness.backend import PATIENCE
from tests.harness.gateway import QUESTION


def connect(gateway, sent=b""):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=PATIENCE)
    connection.sendall(sent)
    return connection


def request(**fields):
    body = json.dumps({"model": "m", "messages": QUESTION, **fields}).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return head + b"content-length: %d\r\n\r\n%b" % (len(body), body)


def refuses_connections(gateway):
    try:
        connect(gateway).close()
    except ConnectionError:
        return True
    return False
