"""Three random programs of each style."""

import pytest

from random_graphs import STYLES, check, generate


@pytest.mark.parametrize("seed", range(3 * len(STYLES)))
def test_random_graph(seed):
    check(generate(seed))
