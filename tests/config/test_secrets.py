import base64
import json
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.secrets import MAX_ADDED, Redactor

SECRET = 'p@ss/w+rd "é" &=0123456789'


@pytest.mark.parametrize(
    "echo",
    [
        SECRET,
        quote(SECRET, safe=""),
        urlencode({"": SECRET})[1:],
        json.dumps(SECRET)[1:-1],
        json.dumps(json.dumps(SECRET)[1:-1])[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", "\\/"),
        base64.b64encode(SECRET.encode()).decode(),
    ],
)
def test_an_echo_is_masked_however_it_is_encoded(echo):
    assert Redactor([SECRET])(f"got {echo}.") == "got ***."


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_inside_base64_is_masked(user):
    encoded = base64.b64encode(f"{user}:{SECRET}!".encode()).decode()
    assert len(Redactor([SECRET])(encoded)) < 16


@given(st.lists(st.text("abé😀-", min_size=8, max_size=30), min_size=1, max_size=5), st.text("xé\ud800", max_size=20))
def test_no_secret_survives_wherever_it_lies(secrets, filler):
    redact = Redactor(secrets)
    assert redact(filler) == filler
    for secret in secrets:
        assert redact(filler + secret) == filler + "***"
    assert not any(secret in redact(filler.join(secrets)) for secret in secrets)


def test_a_short_secret_is_masked_only_as_a_word():
    assert Redactor(["pass", "a"])("a passenger's pass") == "a passenger's ***"


def test_added_secrets_are_bounded_and_one_in_use_stays():
    redact = Redactor([SECRET])
    redact.add(SECRET)
    for number in range(MAX_ADDED + 1):
        redact.add(f"token-number-{number:05}")
        redact.add("token-that-is-in-use")
    text = f"token-number-00000 token-number-{MAX_ADDED:05} token-that-is-in-use {SECRET}"
    assert redact(text) == "token-number-00000 *** *** ***"


def test_a_config_gives_up_its_secrets_and_nothing_else(project, monkeypatch):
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
