from pathlib import Path
from textwrap import dedent

import pytest

from gateway.config.load import load
from gateway.config.settings import ConfigError


class Project:
    """gateway.yaml and tools/ in the working directory."""

    GATEWAY = "upstreams: {up: {base_url: 'http://127.0.0.1:1/v1'}}\ntools: [tools]\n"
    SERVICE = "service: shop\nbase_url: http://127.0.0.1:1\n"

    def __init__(self):
        Path("tools").mkdir()
        self.gateway("")

    def write(self, name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return self

    def gateway(self, rest):
        """Writes gateway.yaml: GATEWAY, and then `rest` from line 3."""
        return self.write("gateway.yaml", self.GATEWAY + dedent(rest).lstrip("\n"))

    def service(self, rest):
        """Writes tools/shop.yaml: SERVICE, and then `rest` from line 3."""
        return self.write("tools/shop.yaml", self.SERVICE + dedent(rest).lstrip("\n"))

    def load(self, **options):
        return load(Path("gateway.yaml"), **options)

    def error(self, **options):
        with pytest.raises(ConfigError) as raised:
            self.load(**options)
        return raised.value

    def problems(self, **options):
        return str(self.error(**options)).splitlines()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project()


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    monkeypatch.setattr("gateway.server.reload.RELOAD_EVERY", 0.02)
