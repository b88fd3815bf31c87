import pytest
import torch

import braze

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAZE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_state():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=[False, True], ids=["compiled", "reference"])
def reference(request):
    """Runs a test on compiled code and in the interpreter."""
    return request.param


@pytest.fixture
def graphs():
    """A function that returns the metrics of the graphs compiled since the test began."""
    earlier = len(braze.metrics())
    return lambda: braze.metrics()[earlier:]
