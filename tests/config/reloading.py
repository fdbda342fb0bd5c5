"""Edits the files of a running gateway, and asks what it serves."""

import json
from pathlib import Path

APP, OPS = "the-first-secret", "the-operators-secret"
KEYS = {"app": {"secret": APP, "tools": ["*"]}, "ops": {"secret": OPS, "tools": ["*"], "admin": True}}


def save(path, data):
    """As an editor does, so that the file is never seen half written."""
    scratch = path.with_name(".scratch")
    scratch.write_text(data if isinstance(data, str) else json.dumps(data))
    scratch.replace(path)


def tools_of(gateway, key="unused"):
    """Each time on a new connection, which any worker may take."""
    headers = {"authorization": f"Bearer {key}", "connection": "close"}
    reply = gateway.http.get("/v1/tools", headers=headers)
    return [entry["name"] for entry in reply.json()["data"]] if reply.is_success else reply.status_code


def refused(gateway):
    """The names of the files that the metrics say are refused."""
    lines = gateway.http.get("/metrics", headers={"api-key": OPS}).text.splitlines()
    return sorted(Path(line.split('"')[1]).name for line in lines if line.startswith("toolway_config_refused{"))
