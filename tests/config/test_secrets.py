"""Which values of a config count as secrets."""

import base64

import pytest


def test_every_secret_in_a_config_is_masked_and_nothing_else(project, monkeypatch):
    variables = {
        "MODEL_KEY": "hidden-1",
        "BOT_TOKEN": "hidden-2",
        "OPAQUE": "hidden-3-and-rather-long",
        "SHOP_PASS": "hid-4",
        "HOOK_URL": "https://shown.example/services/hiddenX5aaaaaaaaaaaaaaaaaaaa",
        "SHOP_URL": "https://shown.example/api/v1",
        "CLOUD_REGION": "shown-northamerica-northeast1",
        "MAPS_KEY": "hidden-15",
        "TENANT": "shown-acme",
        "PROJECT_KEY": "SHOWN",
        "USE_AUTH": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    project.write("tools/in/file", "hidden-6").write(
        "gateway.yaml",
        """
        upstreams:
          a: {base_url: "${SHOP_URL}", api_key: "${MODEL_KEY}"}
          b: {base_url: "http://shown.example/bot${BOT_TOKEN}", api_key: ollama}
          c: {base_url: "${SHOP_URL}", auth: {basic: [shown-user, hidden-7]}}
          d:
            base_url: ${SHOP_URL}
            auth: {oauth2: {token_url: "${SHOP_URL}", client_id: shown-id, client_secret: hidden-8}}
        store: redis+sentinel://:hidden%2F9@a:1,b:2/shown?sentinel_password=hidden-10
        keys: {k: {secret: [hidden-11, 0012345678], admin: "${USE_AUTH}"}, n: {secret: 8765432100}}
        tools: [tools]
        """,
    )
    project.service("""
        headers: {Authorization: Bearer hidden-12, X-A: "${OPAQUE}", X-B: "${CLOUD_REGION}", Cookie: "a=hidden-13; b=c"}
        query: {api_key: hidden-14, t: "${TENANT}", p: "${PROJECT_KEY}", page_token: first, sort_key: shown_column}
        tools:
          t:
            request: POST /${MAPS_KEY}?sig=hidden-16&token={shown_token}
            body: {a: ["${SHOP_PASS}", "${HOOK_URL}", "${file:in/file}"], token: "{shown_token}"}
            parameters: {properties: {token: {description: shown-text}}}
    """)
    redact = project.load().redactor
    hidden = [f"hidden-{number}" for number in (1, 2, 6, 7, 8, 10, 11, 12, 13, 14, 15, 16)]
    hidden += [base64.b64encode(b"shown-user:hidden-7").decode()]
    hidden += [variables["OPAQUE"], "hid-4", "hiddenX5aaaaaaaaaaaaaaaaaaaa", "hidden/9", "0012345678", "8765432100"]
    assert [secret for secret in hidden if redact(secret) != "***"] == []
    shown = [value for value in variables.values() if "hid" not in value]
    shown += ["ollama", "shown-user", "shown-id", "first", "shown_column", "{shown_token}", "shown-text", "Bearer"]
    assert [redact(value) for value in shown] == shown


@pytest.mark.parametrize(
    ("variable", "value", "masked"),
    [
        ("ACCOUNT", "k9Xp2mQz7L", True),
        ("LOGIN", "Passw0rd!", True),
        ("STORE_NAME", "live_4eC39HqLyjWDarjtT1zdp7dc", True),
        ("WAREHOUSE", "Rotterdam Distribution Centre", False),
        ("CLOUD_PROJECT", "my-production-project", False),
        ("WHERE", "eu-west-1", False),
        ("SENDER", "orders@shop.example.com", False),
        ("TENANT_ID", "3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c", False),
        ("CHANNEL", "C024BE91L", False),
        ("SINCE", "2024-01-01T00:00:00Z", False),
    ],
)
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tools/shop.yaml", "service: s\nbase_url: http://a\ntools: {t: {request: POST /, body: {a: ['${V}']}}}"),
        ("gateway.yaml", "upstreams: {u: {base_url: 'http://a'}}\nteams: {t: {attributes: {crm: '${V}'}}}"),
    ],
)
def test_a_variable_with_a_harmless_name_is_masked_if_its_value_looks_like_a_secret(
    project, monkeypatch, file, text, variable, value, masked
):
    monkeypatch.setenv(variable, value)
    redact = project.write(file, text.replace("${V}", f"${{{variable}}}")).load().redactor
    assert redact(value) == ("***" if masked else value)


def test_a_key_in_an_address_or_as_a_basic_user_is_masked(project, monkeypatch):
    monkeypatch.setenv("PART", "a8f3k2m9x7")
    monkeypatch.setenv("DESK", "Zq8RmT3vLp")
    project.write("tools/a.yaml", "service: a\nbase_url: http://a/${PART}\nauth: {basic: ['${DESK}', X]}\ntools: {}")
    assert project.load().redactor("/a8f3k2m9x7/a Zq8RmT3vLp") == "/***/a ***"


def test_secrets_written_in_the_file_itself_are_masked_and_ids_are_not(project):
    project.service("""
        headers: {X-Shop: gh_16C7e42F292c6912E7, Cookie: "sid=a-session-value; u={caller.user}"}
        tools:
          t:
            request: POST /hooks/Xy7Qp2Lm9Rt4Vb8N?page_token=first
            body:
              a: https://a/hooks/xk29fj38dk20slq9
              password: {value: plain-words}
              database_id: 8a3b5c7d9e1f4a2b8c6d0e9f7a5b3c1d
              query: "mutation { productVariantsBulkUpdate { getOrderByIdAndName } }"
    """)
    redact = project.load().redactor
    assert redact("gh_16C7e42F292c6912E7 a-session-value Xy7Qp2Lm9Rt4Vb8N xk29fj38dk20slq9 plain-words") == (
        "*** *** *** *** ***"
    )
    shown = "first 8a3b5c7d9e1f4a2b8c6d0e9f7a5b3c1d productVariantsBulkUpdate getOrderByIdAndName"
    assert redact(shown) == shown
