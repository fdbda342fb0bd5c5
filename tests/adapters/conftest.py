from contextlib import closing

import pytest

from tests.harness.apis import AnthropicModel, ResponsesModel


@pytest.fixture(scope="session")
def scripted():
    """For tests that want only the models' wording, and send them nothing."""
    with closing(ResponsesModel()) as responses, closing(AnthropicModel()) as anthropic:
        yield {"responses": responses, "anthropic": anthropic}
