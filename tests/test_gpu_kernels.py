"""Each kind of GPU step compiles for every generation of cards, which needs no GPU, and runs on this one."""

import ctypes

import pytest
import torch
from torch.utils import _pytree as pytree

from braze import _native
from descriptions import describe_for_gpu
from gpu_steps import KERNELS
from operators import dtypes
from support import assert_close, check, compile_whole, compiling_for, needs_gpu


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("dtype", "dynamic", "targets"),
    [(torch.bfloat16, False, ("sm_75", "sm_90")), (torch.float32, True, ("sm_80", "compute_90"))],
    ids=["bfloat16", "dynamic"],
)
@pytest.mark.parametrize("name", KERNELS)
def test_compiles(name, dtype, dynamic, targets):
    fn, make = KERNELS[name]
    with compiling_for(targets) as objects:
        torch.compile(fn, backend="braze", dynamic=dynamic)(*make(dtype))
    assert list(objects) == list(targets)
    assert all(objects.values())


def all_samples(arguments):
    return [fn(*args) for (fn, _), args in zip(KERNELS.values(), arguments, strict=True)]


@pytest.mark.cpu_only
def test_kernels_of_all_kinds_share_sources():
    arguments = [make(torch.bfloat16) for _, make in KERNELS.values()]
    objects = describe_for_gpu(_native.FORM_OBJECTS, all_samples, arguments).splitlines()
    kernels = describe_for_gpu(_native.FORM_SOURCE, all_samples, arguments).count("__global__")
    assert 1 < len(objects) < kernels / 2


@needs_gpu
def test_kernels_that_share_sources_run():
    arguments = [[x.cpu() for x in make(torch.bfloat16)] for _, make in KERNELS.values()]
    actual = compile_whole(all_samples)(pytree.tree_map(torch.Tensor.cuda, arguments))
    for ours, expected in zip(actual, all_samples(arguments), strict=True):
        assert_close(pytree.tree_map(torch.Tensor.cpu, ours), expected)


@needs_gpu
@dtypes(torch.float32, torch.bfloat16)
@pytest.mark.parametrize("name", KERNELS)
def test_runs(name, dtype):
    fn, make = KERNELS[name]
    args = [x.cpu() for x in make(dtype)]
    # Eager runs on the CPU, since racecheck cannot follow some of its GPU kernels.
    actual = compile_whole(fn)(*[x.cuda() for x in args])
    assert_close(pytree.tree_map(torch.Tensor.cpu, actual), fn(*args))


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("dtype", "rows", "columns"),
    [(torch.bfloat16, 1032, 520), (torch.uint8, 129, 64), (torch.float64, 65, 127), (torch.float32, 5, 999)],
    ids=str,
)
def test_tiled_transposes(dtype, rows, columns, dynamic):
    def fn(x, y, z):
        z.add_(x.mT)
        return x.mT.contiguous(), (x > y.mT).mT.contiguous(), x + y.mT * z.mT

    shapes = [(2, rows, columns), (2, columns, rows), (2, columns, rows)]
    args = [torch.randint(10, shape, device="cpu").to(dtype) for shape in shapes]
    on_gpu = [x.cuda() for x in args]
    actual = compile_whole(fn, dynamic=dynamic)(*on_gpu)
    for a, e in zip([*actual, *on_gpu], [*fn(*args), *args], strict=True):
        assert torch.equal(a.cpu(), e)


@needs_gpu
@pytest.mark.parametrize(("rows", "columns"), [(90_001, 197), (400, 50_257)])
def test_timing_launch_shapes_changes_nothing(rows, columns):
    def fn(x, other, total):
        # A kernel that writes to an input is not timed, so this one must not join the others.
        total += other.amax(1)
        return x.flip(0).softmax(1), x.square().sum(0)

    x = torch.randn(rows, columns, device="cpu")
    total, on_gpu = torch.zeros(rows, device="cuda"), x.cuda()
    compiled = compile_whole(fn)
    first = compiled(on_gpu, on_gpu.clone(), total)
    assert torch.equal(total.cpu(), x.amax(1))
    second, expected = compiled(on_gpu, on_gpu.clone(), total), fn(x.double(), x, x[:, 0].double())
    for a, again, e in zip(first, second, expected, strict=True):
        assert torch.equal(a, again)
        torch.testing.assert_close(a.cpu(), e.float(), rtol=1e-5, atol=0)


@needs_gpu
@dtypes(torch.float32, torch.bfloat16)
@pytest.mark.parametrize("first", [40, 1500])
def test_rows_of_changing_length(dtype, first):
    def fn(x, y):
        return x.float().log_softmax(1), (x.float() * y).amax(1), (x > 0).sum(1)

    compiled = compile_whole(fn, dynamic=True)
    for length in (first, 2, 3, 7, 8, 9, 255, 256, 1027, 4096):
        args = [torch.randn(shape, device="cpu").to(dtype) for shape in [(11, length), (length,)]]
        assert_close([x.cpu() for x in compiled(*[x.cuda() for x in args])], list(fn(*args)))


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="the driver is installed")
def test_missing_driver_is_named(monkeypatch):
    compile_graph, run = _native.graph_compile, _native.plan_run
    monkeypatch.setattr(_native, "graph_compile", lambda *args: compile_graph(*args[:3], "sm_90", *args[4:]))
    monkeypatch.setattr(_native, "plan_run", lambda *args: run(*args, (0, 0, False, False, False)))
    with pytest.raises(RuntimeError, match=r"needs NVIDIA's driver, but libcuda.so.1 was not found"):
        check(lambda x: x + 1, torch.ones(3))
