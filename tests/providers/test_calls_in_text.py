"""A call that the model's server failed to parse, and left in the text."""

import pytest

from gateway.telemetry import log
from tests.harness.gateway import service, tool


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("<tool_call>\n<function=small>\n</function>\n</tool_call>", True),
        ('```json\n{"name": "small", "parameters": {}}\n```', True),
        ("[TOOL_CALLS]small[ARGS]{}", True),
        ('The small one is {"name": "Ana", "arguments": 2}.', False),
    ],
)
def test_a_call_left_in_the_text_is_not_run_but_logged(serve, model, api, log_file, text, warned):
    model.script(text)
    assert serve(service(api, {"small": tool("GET /small")})).ask().choices[0].message.content == text
    log.flush()
    assert ("call_in_text" in log_file.read(), api.seen) == (warned, [])
