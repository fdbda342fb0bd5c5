"""A provider's error code reaches the client whole, and the gateway's records only if it cannot quote a prompt."""

import json

import openai
import pytest

from tests.providers.helpers import refuse


@pytest.mark.parametrize(
    ("fields", "recorded"),
    [
        ({"code": "rate_limit_exceeded"}, "rate_limit_exceeded"),
        ({"code": "DeploymentNotFound"}, "DeploymentNotFound"),
        ({"code": 1302}, "1302"),
        ({"code": "invalid_diary"}, "other"),
        ({"code": 4111111111111111}, "other"),
        ({"type": "my diary"}, "other"),
    ],
)
def test_a_code_is_recorded_only_if_it_is_a_stock_one(serve, model, logged, fields, recorded):
    model.script(refuse(429, headers={"retry-after": "30"}, **fields))
    with pytest.raises(openai.RateLimitError) as caught:
        serve().ask()
    (run,) = logged("run")
    assert caught.value.body.items() >= fields.items()
    assert [failure["code"] for failure in run["upstream_failures"]] == [recorded]
    records = json.dumps([run, logged("target_failed")])
    assert "diary" not in records and "41111111" not in records
