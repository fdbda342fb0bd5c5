"""A request's tokens, as estimated before it is sent."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.limits import estimate_tokens


@given(st.text(max_size=50), st.integers(0, 300), st.integers(5000, 100_000))
def test_an_image_counts_the_same_whatever_its_size(text, repeats, size):
    def body(url):
        parts = [{"type": "text", "text": text * repeats}, {"type": "image_url", "image_url": {"url": url}}]
        return json.dumps({"messages": [{"role": "user", "content": parts * 2}]}).encode()

    with_images = estimate_tokens(memoryview(body("data:image/png;base64," + "A" * size)))
    assert with_images - len(body("")) // 4 == pytest.approx(2000, abs=2)


def test_long_text_counts_by_its_length():
    assert estimate_tokens(json.dumps({"content": "A" * 400_000}).encode()) == pytest.approx(100_000, abs=10)
