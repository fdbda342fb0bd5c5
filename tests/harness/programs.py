"""Other programs that tests start."""

import shutil
import sys
from pathlib import Path

import pytest

MCP_SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
CHROMIUM_OFFLINE = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


def chromium():
    """Its path. The test is skipped if there is none."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    return path or pytest.skip("needs chromium on PATH: `apt install chromium`")
