import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from gateway.auth.keys import Keys
from gateway.auth.principal import Principal
from gateway.config.load import load
from gateway.config.yaml import parse
from gateway.tools.catalog import Catalog
from gateway.transport.pool import Pool
from tests.harness.cli import toolway
from tests.harness.tools import result_of


@dataclass
class Imported:
    """What `toolway import` said and wrote, and its tools at work."""

    status: int
    report: str
    file: Path
    pool: Pool

    @property
    def data(self):
        return parse(self.file.read_bytes())

    @property
    def tool(self):
        (tool,) = self.data["tools"].values()
        return tool

    @property
    def arguments(self):
        return self.tool["parameters"]["properties"]

    def compiled(self, name=None):
        config = self.file.with_name("gateway.yaml")
        config.write_text("upstreams: {m: {base_url: 'http://127.0.0.1:9/v1'}}\ntools: [shop.yaml]\n")
        settings = load(config)
        tools = Catalog(settings, self.pool).tools
        return tools[name or next(iter(tools))], Principal(Keys(settings.config).by_name["local"])

    async def call(self, arguments, name=None):
        tool, caller = self.compiled(name)
        return await result_of(tool, arguments, caller)


@pytest.fixture
async def imports(tmp_path, api):
    """`imports(spec, *options)` imports a URL, a file's bytes or JSON data as the service `shop`."""
    pool = Pool()
    api.on("*", {"ok": True})

    def run(spec, *options):
        if not isinstance(spec, str):
            (tmp_path / "spec").write_bytes(spec if isinstance(spec, bytes) else json.dumps(spec).encode())
            spec = str(tmp_path / "spec")
        output = tmp_path / "shop.yaml"
        result = toolway("import", spec, "-o", output, *options)
        return Imported(result.exit_code, result.stderr, output, pool)

    yield run
    await pool.close()


@pytest.fixture
def spec(api):
    """`spec({"GET /x": operation}, **top_level)` describes `api`."""

    def build(operations, **top_level):
        paths = {}
        for line, operation in operations.items():
            method, path = line.split(" ", 1)
            paths.setdefault(path, {})[method.lower()] = {"responses": {"200": {"description": "Done"}}, **operation}
        if "swagger" in top_level:
            start = {"host": f"127.0.0.1:{api.port}", "schemes": ["http"]}
        else:
            start = {"openapi": "3.0.3", "servers": [{"url": api.url}]}
        return {**start, "info": {"title": "Test", "version": "1"}, "paths": paths, **top_level}

    return build
