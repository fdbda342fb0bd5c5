import pytest

from tests.harness.shop import shop


@pytest.fixture
def pair(serve, api, store_url):
    """Two replicas on one store."""
    return [serve(shop(api), store=store_url) for _ in range(2)]
