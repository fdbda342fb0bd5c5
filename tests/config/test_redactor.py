"""A known secret is masked in any text, however it is encoded."""

import base64
import html
import json
import re
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.secrets import MAX_ADDED, Redactor

SECRET = 'p@ss/w+rd "é" &=0123456789'
MANY = [f"another-secret-{number:04}" for number in range(12)]  # so that they are looked up in an index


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
        quote(base64.b64encode(SECRET.encode())),
        base64.b64encode(json.dumps(SECRET)[1:-1].encode()).decode(),
        quote(SECRET, safe="").lower(),
        quote(quote(SECRET, safe="@")),
        json.dumps(re.sub('[+&"é]', lambda found: f"\\u{ord(found[0]):04X}", SECRET))[1:-1],
        json.dumps(json.dumps(SECRET)[1:-1].replace("/", "\\/"))[1:-1].replace("/", "\\/"),
        html.escape(SECRET).replace("+", "&#43;").replace("/", "&#x2F;"),
    ],
)
def test_an_echo_is_masked_however_it_is_encoded(echo):
    for others in ([], MANY):
        assert Redactor([SECRET, *others])(f"got {echo}.") == "got ***."


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_inside_base64_is_masked(user):
    encoded = base64.b64encode(f"{user}:{SECRET}!".encode()).decode()
    assert len(Redactor([SECRET])(encoded)) < 16


@given(st.lists(st.text("abé😀-", min_size=8, max_size=30), min_size=1, max_size=5), st.text("xé\ud800", max_size=20))
def test_no_secret_survives_wherever_it_lies(secrets, filler):
    redact = Redactor(secrets + MANY)
    assert redact(filler) == filler
    for secret in secrets:
        assert redact(filler + secret) == filler + "***"
    assert not any(secret in redact(filler.join(secrets)) for secret in secrets)


def test_a_short_secret_is_masked_only_as_a_word():
    assert Redactor(["pass", "a"])("a passenger's pass") == "a passenger's ***"
    assert Redactor([" pass "])(r"a%3Dpass\npass") == r"a%3D***\n***"


def test_added_secrets_are_bounded_and_one_in_use_stays():
    redact = Redactor([SECRET])
    redact.add(SECRET)
    for number in range(MAX_ADDED + 1):
        redact.add(f"token-number-{number:05}")
        redact.add("token-that-is-in-use")
    text = f"token-number-00000 token-number-{MAX_ADDED:05} token-that-is-in-use {SECRET}"
    assert redact(text) == "token-number-00000 *** *** ***"
