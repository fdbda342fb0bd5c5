"""Half of a surrogate pair becomes U+FFFD, and nothing else changes."""

import json
import random
import re

import msgspec

from gateway.core.reading import mend_surrogates, read_json
from tests.harness.model import calls
from tests.harness.shop import refund, shop

PIECES = [r"\ud83d", r"\uDE00", r"\uDBFF", r"\udc00", r"\ud7ff", r"\ue000", r"\\", r"\n", "ud83d", "ude00", "é", '","']


def test_mended_json_reads_as_a_lenient_parser_reads_the_original():
    rng = random.Random(1)
    for _ in range(5000):
        data = ('["' + "".join(rng.choices(PIECES, k=rng.randrange(9))) + '"]').encode()
        original = json.loads(data)
        expected = [re.sub("[\ud800-\udfff]", "\ufffd", text) for text in original]
        mended = mend_surrogates(data)
        assert msgspec.json.decode(mended) == expected, data
        assert [msgspec.json.decode(raw) for raw in read_json(data, list[msgspec.Raw])] == expected, data
        assert (mended is data) == (expected == original)


def test_a_client_may_cut_a_string_inside_an_emoji(serve, model, api):
    model.script(calls(refund()), "Done.")
    body = {"model": "m", "user": "\ude00", "messages": [{"role": "user", "content": "😀 \ud83d"}], "novel": "\ud83d!"}
    headers = {"content-type": "application/json"}
    reply = serve(shop(api)).http.post("/v1/chat/completions", content=json.dumps(body), headers=headers)
    assert reply.json()["choices"][0]["message"]["content"] == "Done."
    sent = model.requests[-1]
    assert (sent["messages"][0]["content"], sent["novel"], len(api.seen)) == ("😀 \ufffd", "\ufffd!", 1)
