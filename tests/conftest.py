import gc
import re

import pytest
import torch

import braze
from braze import _profile

pytest.register_assert_rewrite("support")

from support import CUDA_TARGETS, compiling_for, use_device  # noqa: E402

# Tests whose programs torch 2.11 cannot capture, or exports with a wrong rank.
BEYOND_OLDEST_TORCH = re.compile(
    r"""test_buffers_keep_state\[strict | test_chains_and_sequences | test_exported_batch_is_dynamic
    | test_(attention_fast_path | losses_over_classes | pointwise_losses)\[dynamic
    | test_a_graph_that_makes_a_quantized_tensor
    | test_stacks\[lstm-exported
    | test_(compiled | interpreted | packaged)\[.*(routines | recurrence)""",
    re.VERBOSE,
)


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "cuda"], default="cpu", help="where tensors and modules are made"
    )
    parser.addoption(
        "--compile-cuda", action="store_true", help="also compile every graph for each generation of GPUs"
    )


def pytest_configure(config):
    use_device(config.getoption("device"))


def pytest_collection_modifyitems(config, items):
    def needs_cpu(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        interprets = parameters.get("reference") or "reference" in parameters.get("path", ())
        return interprets or item.get_closest_marker("cpu_only")

    for item in items:
        if torch.__version__ < "2.12" and BEYOND_OLDEST_TORCH.match(item.name):
            item.add_marker(pytest.mark.xfail(reason="PyTorch cannot capture it"))
    if config.getoption("device") == "cuda":
        config.hook.pytest_deselected(items=list(filter(needs_cpu, items)))
        items[:] = [item for item in items if not needs_cpu(item)]


def pytest_collection_finish():
    # Spares each collection a walk through all that was imported.
    gc.freeze()


@pytest.fixture(autouse=True)
def cuda_compilation(request):
    with compiling_for(CUDA_TARGETS if request.config.getoption("compile_cuda") else ()):
        yield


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
    # In torch 2.11, threads that call a function with fullgraph=True leave Dynamo skipping what follows a
    # graph break, for the whole process.
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_eval_frame_override"):
        frames.set_eval_frame_override(frames._EvalFrameOverride.NONE)


@pytest.fixture(params=[False, True], ids=["compiled", "reference"])
def reference(request):
    """Runs a test on compiled code and in the interpreter."""
    return request.param


@pytest.fixture
def module_floats(request, monkeypatch):
    """Dynamo itself fails on a module's symbolic float, such as eps, while the default device is a GPU."""
    if request.config.getoption("device") == "cuda":
        monkeypatch.setattr(torch._dynamo.config, "specialize_float", True)


@pytest.fixture
def graphs():
    """A function that returns the metrics of the graphs compiled since the test began."""
    earlier = len(braze.metrics())
    return lambda: braze.metrics()[earlier:]


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def set_threads():
    """Sets PyTorch's thread count for the rest of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder of a compile cache that no other test has used."""
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def use_compiler(tmp_path, monkeypatch):
    """A function that makes the given shell commands the C compiler."""

    def use(commands):
        script = tmp_path / "compiler"
        script.write_text(f"#!/bin/sh\n{commands}\n")
        script.chmod(0o700)
        monkeypatch.setenv("CC", str(script))

    return use


@pytest.fixture
def dumped(tmp_path, monkeypatch):
    """A function that returns one form, such as "ir.txt", of the only graph that the test has compiled."""

    def read(form):
        (path,) = tmp_path.glob(f"*.{form}")
        return path.read_text()

    monkeypatch.setenv("BRAZE_DUMP_DIR", str(tmp_path))
    return read


@pytest.fixture
def short_profiles(monkeypatch):
    """A profile makes as few calls as it can, instead of filling its time."""
    monkeypatch.setattr(_profile, "_SECONDS", 0)
