"""The harness's MCP server, as a child of the gateway or as a process of its own."""

import os
import socket
import subprocess

import pytest

from tests.harness.backend import eventually
from tests.harness.gateway import free_port
from tests.harness.programs import MCP_SERVER

READ = {"effect": "read"}
TOOLS = {"read_note": READ | {"select": "words"}, "notes_add": {}, "picture": READ, "inspect": READ}
TOOLS |= {"grow": {}, "later": {}, "remember": {}}


class Server:
    def __init__(self, notes, kind):
        self.notes, self.kind, self.port, self.process = notes, kind, free_port(), None
        self.env = {"NOTES": str(notes), "API_TOKEN": "token-0123456789"}
        self.url = f"http://127.0.0.1:{self.port}"
        self.mcp = {"command": MCP_SERVER, "env": self.env} if kind == "stdio" else {"url": f"{self.url}/old"}

    def start(self):
        self.stop()
        if self.kind != "stdio":
            self.process = subprocess.Popen(
                [*MCP_SERVER, str(self.port), self.kind], env=self.env, stderr=subprocess.DEVNULL
            )
            eventually(self._listens, 90)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def written(self):
        return self.notes.read_text().split()


def over(*kinds):
    return pytest.mark.parametrize("server", kinds, indirect=True)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
