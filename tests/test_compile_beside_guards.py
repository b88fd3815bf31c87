"""NVRTC goes on while Dynamo builds its guards. A C compiler that the test controls stands in for it."""

import gc
import weakref

import pytest
import torch
from torch._dynamo.convert_frame import register_bytecode_hook
from torch._dynamo.exc import BackendCompilerFailed

from braze import _background, _program
from support import assert_same, compile_whole

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def after_the_backend(monkeypatch, tmp_path, use_compiler, empty_cache):
    """A function that makes the compiler run these commands, but only once the backend has returned."""
    monkeypatch.setattr(_program, "_COMPILED_BESIDE_GUARDS", {"cpu"})
    returned = tmp_path / "returned"
    wait = f"for i in $(seq 400); do [ -e '{returned}' ] || sleep 0.01; done; [ -e '{returned}' ] || exit 9"
    with register_bytecode_hook(lambda _old, _new: returned.touch()):
        yield lambda commands: use_compiler(f"{wait}\n{commands}")


def scale(x):
    return x.sin() * 3


def test_the_frame_waits_for_the_program(after_the_backend, graphs):
    after_the_backend('exec cc "$@"')
    assert_same(compile_whole(scale), scale, torch.randn(5))
    (record,) = graphs()
    assert list(record.phase_seconds)[-2:] == ["c_compiler", "load"]
    assert record.kernels == 1 and record.total_seconds < record.entire_frame_compile_time_s


def test_symbols_and_a_fallback(after_the_backend, graphs):
    def fn(x):
        return torch.fft.rfft(x.sin()).real * 2

    after_the_backend('exec cc "$@"')
    compiled = compile_whole(fn, dynamic=True, fallback=True)
    for rows in 3, 7:
        assert_same(compiled, fn, torch.randn(rows, 8))
    (record,) = graphs()
    assert "aten._fft_r2c.default" in record.fallback_ops


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_training_step(after_the_backend, use_compiler, graphs, dynamic):
    use_compiler('sleep 0.2; exec cc "$@"')
    assert_same(compile_whole(scale, dynamic=dynamic), scale, torch.randn(5, requires_grad=True))
    assert [record.is_forward for record in graphs()] == [True, False]


def test_the_graph_is_let_go(after_the_backend, monkeypatch):
    made, load = [], _program._load
    monkeypatch.setattr(
        _program, "_load", lambda graph, *rest: made.append(weakref.ref(graph)) or load(graph, *rest)
    )
    after_the_backend('exec cc "$@"')
    compiled = compile_whole(scale)
    compiled(torch.randn(5))
    gc.collect()
    assert [graph() for graph in made] == [None]


def test_a_failure_is_the_backends(after_the_backend, graphs):
    after_the_backend("echo out of registers >&2; exit 1")
    compiled = compile_whole(scale)
    for _ in range(2):
        with pytest.raises(BackendCompilerFailed, match="out of registers"):
            compiled(torch.randn(5))
    (record,) = graphs()
    assert "out of registers" in record.fail_reason

    after_the_backend('exec cc "$@"')
    torch.compiler.reset()
    assert_same(compiled, scale, torch.randn(5))


def test_dynamo_can_still_suppress_a_failure(after_the_backend, use_compiler):
    use_compiler("exit 1")
    with torch._dynamo.config.patch(suppress_errors=True):
        assert_same(torch.compile(scale, backend="braze"), scale, torch.randn(5))


def test_ctrl_c_during_the_wait_ends_only_that_call(after_the_backend, monkeypatch, graphs):
    def interrupt(_compilation):
        patch.undo()
        raise KeyboardInterrupt

    after_the_backend('exec cc "$@"')
    compiled = compile_whole(scale)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_background.BackgroundCompilation, "result", interrupt)
        compiled(torch.randn(5))
    assert gc.isenabled()
    assert_same(compiled, scale, torch.randn(5))
    assert [record.fail_type for record in graphs()] == [None]
