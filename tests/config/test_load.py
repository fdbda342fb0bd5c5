"""How valid files are read: encodings, short forms and variables."""

import os
from pathlib import Path

import pytest

from gateway.config.variables import escape
from gateway.tools.templates import Template

TOOLS = """\
x-id: &id {type: string, description: "订单号, the order's nº"}
service: shop
base_url: http://127.0.0.1:1
tools:
  get_order:
    description: |
      Use when the user names one order.
      Do not use it to search.
    request: GET /orders/{id}
    parameters: {type: object, properties: {id: *id}, required: [id]}
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("shop.yaml", TOOLS.encode("utf-8-sig")),
        ("shop.yaml", TOOLS.encode("utf-16")),
        ("shop.yaml", TOOLS.replace("\n", "\r\n").encode()),
        ("shop.yaml", f"%YAML 1.2\n---\n{TOOLS}...\n".encode()),
        ("shop.yaml", f"---\n{TOOLS}---\n".encode()),
        ("shop.yaml", TOOLS.rstrip().encode()),
        ("my shop é.YML", TOOLS.encode()),
    ],
    ids=["bom", "utf-16", "crlf", "directive", "markers", "no-newline", "yml"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(project, name, content):
    clean = project.write("tools/shop.yaml", TOOLS).load().services
    Path("tools/shop.yaml").unlink()
    assert project.write(f"tools/{name}", content).load().services == clean
    assert clean[0].tools["get_order"].parameters["properties"]["id"]["description"] == "订单号, the order's nº"


def test_a_folder_gives_only_its_visible_yaml_files_and_each_once(project):
    for name in ("._shop.yaml", "shop.yaml~", "notes.md", "old/shop.yaml"):
        project.write(f"tools/{name}", "not a tool file")
    project.write("tools/shop.yaml", TOOLS).write(
        "gateway.yaml", project.GATEWAY.replace("[tools]", "[., tools, tools/]")
    )
    assert [service.service for service in project.load().services] == ["shop"]


def test_short_forms_are_expanded_and_numbers_keep_their_spelling_as_text(project):
    project.gateway("store: sqlite:///data/state.db\nlimits:\nkeys:\n  a: {secret: 0123456789, tools: one}")
    project.service(
        "headers: {A: 1.10, B: true, C: 7}\nquery: {zip: 01234, n: 5}\ntools: {t: {request: GET /, cache: 30s}}"
    )
    project.write("tools/z.yaml", "service: z\nmcp: {command: [server, --port, 80]}\ntools:\n  search:\n")
    settings = project.load()
    shop, mcp = settings.services
    assert settings.config.store.url == f"sqlite:///{Path.cwd()}/data/state.db"
    assert (settings.config.keys["a"].secret, settings.config.keys["a"].tools) == (["0123456789"], ["one"])
    assert shop.headers == {"A": "1.10", "B": "true", "C": "7"}
    assert shop.query == {"zip": "01234", "n": 5}
    assert shop.tools["t"].cache.ttl == 30
    assert mcp.mcp.command == ["server", "--port", "80"]
    assert mcp.tools["search"].writes


def test_variables_come_from_the_environment_then_dotenv_and_from_files(project, monkeypatch):
    monkeypatch.setenv("BOTH", "environment")
    monkeypatch.setenv("EMPTY", "")
    project.write(".env", "\ufeffBOTH=dotenv\r\nexport ROUNDS=3\r\nODD='a: [b] #c'\r\n").write(
        "tools/in/file", "text\n"
    )
    project.gateway("loop: {max_rounds: '${ROUNDS}'}").service("""
        headers:
          A: ${BOTH} ${ODD}
          B: ${EMPTY:-default}${UNSET:-}
          C: ${file:in/file}
          D: $${BOTH} costs $5
        tools: {}
    """)
    settings = project.load()
    assert settings.config.loop.max_rounds == 3
    assert list(settings.services[0].headers.values()) == [
        "environment a: [b] #c",
        "default",
        "text",
        "${BOTH} costs $5",
    ]
    assert "ROUNDS" not in os.environ


@pytest.mark.parametrize("value", ["{id}", "\\{id}", "${OTHER}", "{caller.user}", '{"a": 1}'])
def test_a_filled_in_value_is_never_a_template_or_a_variable(project, monkeypatch, value):
    monkeypatch.setenv("VALUE", value)
    project.service("tools: {t: {request: POST /, description: '${VALUE}', body: {a: ['${VALUE}']}}}")
    tool = project.load().services[0].tools["t"]
    assert "".join(Template(tool.body["a"][0], {"id"}).parts) == tool.description == value


def test_a_filled_in_address_is_never_a_template(project, monkeypatch):
    monkeypatch.setenv("URL", "http://127.0.0.1:1/{caller.user}")
    project.write("tools/a.yaml", "service: a\nbase_url: ${URL}\ntools: {}")
    http, mcp = project.write("tools/b.yaml", "service: b\nmcp: {url: '${URL}'}\ntools: {}").load().services
    assert Template(http.base_url, ()).placeholders == Template(mcp.mcp.url, ()).placeholders == []


@pytest.mark.parametrize("text", ["${A}", "$${A}", "$$", "${", "${file:x}"])
def test_escaped_text_comes_back_as_it_was(project, text):
    project.service(f"tools: {{t: {{request: GET /, description: '{escape(text)}'}}}}")
    assert project.load().services[0].tools["t"].description == text


EVERYWHERE = """
    upstreams:
      up: {base_url: "http://host:${PORT}/v1", api_key: "${file:absent}", api: "${API}", timeout: "${TIME}"}
      private: {base_url: "${URL}", tls: {ca: absent.pem}, auth: {basic: ["${USER_NAME}", "${PASSWORD}"]}}
    models: {smart: ["${TARGET}", up/b]}
    prices: {up/b: {input: "${PRICE}", output: 1}}
    store: ${STORE}
    max_body: ${SIZE}
    limits: {requests: ["${RATE}", 1/s], concurrent: "${MANY}"}
    approvals: {webhook: {url: "${HOOK}", secret: "${HOOK_SECRET}"}}
    keys:
      a: {secret: "${A}", admin: "${ADMIN}", team: "${TEAM}"}
      b: {secret: "${B}"}
      c: {sha256: "${C}"}
"""


def test_offline_needs_no_variable_or_file_yet_checks_the_rest(project):
    assert list(project.write("gateway.yaml", EVERYWHERE).load(offline=True).config.keys) == ["a", "b", "c"]
    (problem,) = project.write("gateway.yaml", EVERYWHERE + "    relay: nver").problems(offline=True)
    assert "relay: not a known choice. Did you mean 'never'?" in problem


def test_online_each_missing_value_is_one_problem(project):
    problems = project.write("gateway.yaml", EVERYWHERE).problems()
    assert len(problems) == EVERYWHERE.count("${") + 1
    assert all("is not set" in problem or "cannot be read" in problem for problem in problems)


def test_offline_still_needs_the_variable_that_locates_the_tools(project):
    (problem,) = project.write("gateway.yaml", project.GATEWAY.replace("[tools]", "${DIR}")).problems(offline=True)
    assert "DIR is not set" in problem


def test_a_problem_found_after_loading_gets_its_file_and_line(project):
    settings = project.write("tools/shop.yaml", TOOLS).load()
    found = settings.problem("shop", ("tools", "get_order", "parameters", "required", 0), "bad")
    assert str(found) == "tools/shop.yaml:10: tools.get_order.parameters.required.0: bad"
    assert str(settings.problem(None, ("tools",), "bad")) == "gateway.yaml:2: tools: bad"
