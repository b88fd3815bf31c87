import pytest

from random_graphs import check, generate


@pytest.mark.parametrize("seed", range(27))
def test_random_graph(seed):
    check(generate(seed))
