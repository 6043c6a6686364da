from unittest import mock

import pytest

from tunedops.operators import scattered


@pytest.fixture(scope="module")
def no_graph_is_small():
    """A small graph's sum is neither grouped nor planned, and the tests' graphs are small."""
    with mock.patch.dict(scattered.MOST_NUMBERS, cuda=0, cpu=0):
        yield
