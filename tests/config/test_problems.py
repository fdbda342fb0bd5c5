"""What users are told about invalid files."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.api.compiled_config import check
from gateway.config.settings import ConfigError


def test_all_problems_come_at_once_and_none_follows_from_another(project):
    project.gateway("""
        loop: {max_round: 3}
        teams:
          support: {limits: {requests: 5/week}}
        keys:
          a: {secret: "${A_KEY}", team: support}
          b: {secret: bbbbbbbbbb, team: suport}
        loop: {}
    """)
    project.service("""
        tools:
          good: {request: GET /, approval: [a]}
          typo: {request: GET /, paramters: {}}
          cached: {request: POST /, cache: 1m}
    """)
    project.write("tools/torn.yaml", "service: 'torn\n")
    error = project.error()
    assert [(str(problem.file), problem.line, problem.field) for problem in error.problems] == [
        ("gateway.yaml", 3, "loop.max_round"),
        ("gateway.yaml", 5, "teams.support.limits.requests"),
        ("gateway.yaml", 7, "keys.a.secret"),
        ("gateway.yaml", 8, "keys.b.team"),
        ("gateway.yaml", 9, ""),
        ("tools/shop.yaml", 5, "tools.typo.paramters"),
        ("tools/shop.yaml", 6, "tools.cached.cache"),
        ("tools/torn.yaml", 2, ""),
    ]
    assert error.problems[0].message == (
        "unknown field. Did you mean 'max_rounds'? "
        "Allowed: max_rounds, max_calls, max_parallel, max_tools, max_images, timeout"
    )
    assert error.problems[4].message == "'loop' is already set on line 3"
    assert [list(service.tools) for service in error.partial.services] == [["good"]]


def test_problems_of_later_stages_come_with_the_rest(project):
    upstreams = "{a: {base_url: 'http://a', api_key: '${UNSET}', profile: opnai}, b: {profile: '${UNSET}'}}"
    project.write("gateway.yaml", f"upstreams: {upstreams}\nstore: redis://a:b\nmodels: {{m: c/m}}\ntools: [tools]")
    project.service("tools: {t: {request: GET /, select: '[['}}")
    with pytest.raises(ConfigError) as raised:
        check(Path("gateway.yaml"), offline=False)
    in_upstreams = {f"upstreams.{field}" for field in ("a.api_key", "a.profile", "b.base_url", "b.profile")}
    fields = [problem.field for problem in raised.value.problems]
    assert sorted(fields) == sorted({*in_upstreams, "store", "models.m", "tools.t.select"})


def test_an_unset_variable_is_no_problem_offline(project):
    upstreams = "{a: {base_url: 'http://a', profile: '${UNSET}'}}"
    project.write("gateway.yaml", f"upstreams: {upstreams}\nstore: redis://a:${{UNSET}}\nmodels:\n  m: ${{UNSET}}")
    assert check(Path("gateway.yaml"), offline=True).config.models == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("models: {m: [up/a, pu/b]}", "models.m.1: names no upstream"),
        ("models: {m: []}", "must not be empty"),
        ("teams: {t: {models: }}", "teams.t.models: has nothing after it"),
        ("keys: {a: {secret: abcdefgh, team: t, tools: }}\nteams: {t: {tools: '*'}}", "a.tools: has nothing after it"),
        ("prices: {gpt: {input: 1, output: 1}}", "must be upstream/model"),
        ("prices: {up/a: {input: 1}}", "prices.up/a.output: missing"),
        ("prices: {up/a: {input: -1, output: 1}}", "greater than or equal to 0"),
        ("keys: {a: {admin: true}}", "needs secret or sha256"),
        ("keys: {a: {secret: ''}}", "it is empty"),
        ("keys: {a: {secret: ['']}}", "it is empty"),
        ("keys: {a: {secret: 'ends in a space '}}", "printable ASCII"),
        ("keys: {a: {sha256: abc}}", "64 hex digits"),
        ("keys: {a: {secret: abcdefgh, Tool: a}}", "Did you mean 'tools'?"),
        ("keys: {a: {secret: {a: b}}}", "must be text"),
        ("keys: {a/b: {secret: abcdefgh}}", "the name must be"),
        (
            "keys: {a: {secret: abc}, b: {sha256: BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD}}",
            "keys.b.sha256: is the same as that of the key 'a'",
        ),
        ("store: postgres://db", "must be a redis://"),
        ("store: ${UNSET:-}", "store.url: is empty"),
        ("store: {prefix: a}", "store.url: is empty"),
        ("keys: {a: {secret: $APP_KEY}}", "is written ${NAME}"),
        ("keys: {a: {secret: os.environ/APP_KEY}}", "is written ${NAME}"),
        ("shutdown_timeout: 30", "duration with its unit"),
        ("loop: {max_rounds: 0}", "greater than or equal to 1"),
        ("loop: {max_rounds: true}", "must be a whole number"),
        ("loop: {timeout: 0s}", "greater than 0"),
        ("loop: 3", "must be a mapping"),
        ("limits: {requests: 0.5/s}", "whole numbers"),
        ("record_content: maybe", "must be true or false"),
        ("relay: ${A B}", "write ${VAR}"),
    ],
)
def test_a_mistake_in_the_config_is_named_with_its_line(project, text, expected):
    (problem,) = project.gateway(text).problems()
    assert problem.startswith("gateway.yaml:3: ")
    assert expected in problem


@pytest.mark.parametrize(
    ("upstreams", "expected"),
    [
        ("", "needs at least one upstream"),
        ("[a]", "must be a mapping"),
        ("{a: {api_key: k}}", "base_url: missing"),
        ("{a: {base_url: 'http://a', apikey: k}}", "Did you mean 'api_key'?"),
        ("{a: {base_url: a.example/v1}}", "http:// or https://"),
        ("{a: {base_url: 'http://a:port'}}", "http:// or https://"),
        ("{a: {base_url: 'http://192.0.2.300'}}", "http:// or https://"),
        ("{a: {base_url: 'http://a', headers: {Clé: a}}}", "a header name"),
        ("{a: {base_url: 'http://a?v=1'}}", "put it under query"),
        ("{a: {base_url: 'http://u:p@a'}}", "use auth"),
        ("{a: {base_url: 'http://a/v1/chat/completions'}}", "must end before"),
        ("{a: {base_url: 'http://a', tls: {}}}", "has no effect"),
        ("{a: {base_url: 'https://a', tls: {ca: absent.pem}}}", "absent.pem cannot be read"),
        ("{a: {base_url: 'https://a', tls: {ca: gateway.yaml}}}", "must be PEM"),
        ("{a: {base_url: 'https://a', tls: {key: k.pem}}}", "key needs cert"),
        ("{a: {base_url: 'http://a', auth: {basic: [u]}}}", "must be [user, password]"),
        ("{a: {base_url: 'http://a', auth: {}}}", "one of basic, oauth2"),
        ("{a: {base_url: 'http://a', api_key: k, auth: {basic: [u, p]}}}", "cannot be used with api_key"),
    ],
)
def test_a_mistake_in_an_upstream_is_named(project, upstreams, expected):
    (problem,) = project.write("gateway.yaml", f"upstreams: {upstreams}").problems()
    assert expected in problem


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ("{t: {}}", "request: missing"),
        ("{t: {request: get /a}}", "the methods are GET"),
        ("{t: {request: POST /, body: {}, form: {}}}", "cannot be used with body"),
        ("{t: {request: POST /, approval: ops}}", "names no key"),
        ("{t: {request: POST /, approval: true}}", "must be caller, or a list"),
        ("{t: {request: POST /, approval: []}}", "must be caller, or a list"),
        ("{t: {request: POST /, body: {a: {a}}}}", 'write "{name}" in quotes'),
        ("{t: {request: GET /, headers: {A: {caller.user}}}}", 'write "{name}" in quotes'),
        ("{t: {request: GET /, select: {a: b}}}", "in quotes"),
        ('{t: {request: GET /, headers: {A: "a\\nb"}}}', "one line"),
        ("{t: {request: GET /, headers: {A: 1, a: 2}}}", "the same header as A"),
        ("{t: {request: GET /, headers: {Content-Length: 1}}}", "set by the gateway"),
        ("{t: {request: GET /, parameters: {properties: {a: {default: '${A_TOKEN:-abcd}'}}}}}", "show the model"),
        ("{t: {request: GET /, description: 'Send ${A_TOKEN:-abcd}'}}", "show the model a secret"),
        ("{t: {request: GET /, cache: 30}}", "duration with its unit"),
        ("{get order: {request: GET /}}", "as providers require"),
        ("[t]", "must be a mapping"),
    ],
)
def test_a_mistake_in_a_tool_is_named_with_its_line(project, tools, expected):
    (problem,) = project.service(f"tools: {tools}").problems()
    assert problem.startswith("tools/shop.yaml:3: ")
    assert expected in problem


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "the file is empty"),
        (b"# later\n", "the file is empty"),
        (b"- a", "is not a mapping"),
        (b"openapi: 3.1.0\npaths: {}", "toolway import"),
        ("service: a\n# café".encode("cp1252") + b"\n", "plain text in UTF-8"),
        (b"service: a\ntools: {}", "needs base_url, or mcp"),
        (b"service: a\nmcp: {}\ntools: {}", "either url or command"),
        (b"service: a\nmcp: {command: server --stdio}\ntools: {}", "must be a list"),
        (b"service: a\nmcp: {command: [s]}\nheaders: {A: b}\ntools: {}", "mcp.env"),
        (b"service: a\nmcp: {url: 'http://a'}\ntools: {u: {request: GET /}}", "on an MCP tool"),
        (b"service: shop\nbase_url: http://a\ntools: {}", "service name is already used in tools/shop.yaml:1"),
        (b"service: a\nbase_url: http://a\ntools: {t: {request: GET /}}", "already used in tools/shop.yaml:3"),
        (b"#" * ((16 << 20) + 1), "larger than 16MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_tool_file_is_named_with_its_file(project, content, expected):
    (problem,) = project.service("tools: {t: {request: GET /}}").write("tools/z.yaml", content).problems()
    assert problem.startswith("tools/z.yaml:")
    assert expected in problem


@pytest.mark.parametrize(
    "text",
    [
        "shutdown_timeout: SECRET",
        "relay: SECRET",
        "store: rediz://:SECRET@host",
        "keys: {a: {sha256: SECRET}}",
        "keys: {a: {secret:SECRET}}",
        "keys: {a: {secret: *SECRET}}",
        "keys: {a: {secret: !SECRET }}",
        "keys: {a: {secret: SECRET, team: SECRET}, b: {secret: SECRET}}",
        "keys: {a: {secret: 'SECRET}}",
        "keys: SECRET",
    ],
)
def test_no_problem_shows_a_value(project, text):
    assert "sk-0123456789" not in str(project.gateway(text.replace("SECRET", "sk-0123456789")).error())


VALID = {
    "gateway.yaml": {
        "upstreams": {"up": {"base_url": "https://a", "auth": {"basic": ["u", "p"]}, "headers": {"a": "b"}}},
        "tools": ["tools"],
        "store": {"url": "redis://a"},
        "models": {"m": ["up/a"]},
        "prices": {"up/a": {"input": 1, "output": 1}},
        "teams": {"t": {"attributes": {"a": 1}, "limits": {"requests": ["1/s"]}}},
        "keys": {"k": {"secret": ["secret"], "team": "t", "loop": {"timeout": "1s"}}},
    },
    "tools/shop.yaml": {
        "service": "shop",
        "base_url": "https://a",
        "auth": {"oauth2": {"token_url": "https://a", "client_id": "a", "client_secret": "b"}},
        "tools": {"t": {"request": "GET /", "cache": {"ttl": "1s"}, "approval": ["k"], "query": {"a": ["b"]}}},
    },
}
ODD = [None, True, 0, -1.5, "", "x", "${UNSET}", "${", "\0", [], [None], [[]], ["${UNSET}"], {}, {"[key]": 1}, {"": {}}]


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield data, key
        yield from places(value)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(ODD)), min_size=1, max_size=4), st.booleans())
def test_any_values_load_or_are_reported(project, edits, offline):
    files = deepcopy(VALID)
    for index, value in edits:
        everywhere = list(places(files))
        holder, key = everywhere[index % len(everywhere)]
        holder[key] = deepcopy(value)
    for name, data in files.items():
        project.write(name, json.dumps(data))
    try:
        assert check(Path("gateway.yaml"), offline).config.upstreams
    except ConfigError as error:
        assert all(problem.message for problem in error.problems)


def test_commenting_out_a_whole_list_removes_tools_but_not_an_approval(project):
    assert project.service("tools:\n  # pay: {request: POST /}").load().services[0].tools == {}
    project.service("tools:\n  pay:\n    request: POST /\n    approval:\n      # - ops")
    assert [problem.field for problem in project.error().problems] == ["tools.pay.approval"]
    assert project.service("tools: {pay: {request: POST /, approval: null}}").load()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('KEY="abc', "line 3 of .env cannot be read"),
        ("set KEY=abc", "line 3 of .env cannot be read"),
        ('OTHER="x\nKEY=abc\nLAST="y"', "line 4 of .env cannot be read"),
        ("KEY=“abc”", "must be printable ASCII"),
    ],
)
def test_a_mistake_in_dotenv_never_falls_back_to_a_default(project, line, expected):
    project.write("gateway.yaml", "upstreams: {up: {base_url: 'http://a', api_key: '${KEY:-other}'}}")
    assert project.write(".env", "set -a\nKEY=abc").load().config.upstreams["up"].api_key == "abc"
    (problem,) = project.write(".env", f"FIRST=1\n\n{line}").problems()
    assert expected in problem


@pytest.mark.parametrize(
    ("agent", "prompt"), [("auth", "Be brief."), ("help", "https://a.example is ours: ask me@a.b")]
)
def test_a_prompt_is_not_taken_for_a_secret(project, agent, prompt):
    project.write("prompt.md", prompt).gateway(
        f"agents: {{{agent}: {{model: m, instructions: '${{file:prompt.md}}'}}}}"
    )
    settings = project.load()
    assert settings.config.agents[agent].instructions == settings.redactor(prompt) == prompt
