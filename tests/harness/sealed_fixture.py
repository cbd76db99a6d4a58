"""A pytest plugin that gives each test file a sealed network of its own."""

import pytest

from .sealed import SealedNetwork


@pytest.fixture(scope="module")
def network():
    with SealedNetwork() as made:
        yield made
