import pytest

from random_graphs import check_seed


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(seed):
    check_seed(seed)
