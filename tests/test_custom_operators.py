"""A user's own operators: PyTorch runs them under torch.compile, and C functions do in a package."""

import io
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import braze
from exported import AUTO, assert_same_call, export
from packages import EXAMPLE, PREFIX, braze_command, packaged, run_program
from support import check

pytestmark = pytest.mark.cpu_only

BLEND = (
    'supplied::blend(Tensor[] parts, Tensor? bias, float scale, SymInt[] shifts=[1, 2], *, str how="sum", '
    "bool flip=False) -> (Tensor, Tensor)"
)


@torch.library.custom_op("supplied::blend", mutates_args=(), schema=BLEND.removeprefix("supplied::blend"))
def blend(parts, bias, scale, shifts=(1, 2), *, how="sum", flip=False):
    total = sum(part * shift for part, shift in zip(parts, shifts, strict=True)) + (
        0 if bias is None else bias
    )
    blended = (total * scale).flip(list(range(total.dim())) if flip else []).contiguous()
    return blended, getattr(blended, how)()


blend.register_fake(lambda parts, *_, **__: (parts[0].new_empty(parts[0].shape), parts[0].new_empty(())))


@torch.library.custom_op("supplied::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor) -> None:
    total += x


@torch.library.custom_op("supplied::cube", mutates_args=())
def cube(x: Tensor) -> tuple[Tensor, Tensor]:
    return x**3, x.argmax()


cube.register_fake(lambda x: (torch.empty_like(x), x.new_empty((), dtype=torch.int64)))
cube.register_autograd(
    lambda context, gradient, _: 3 * context.saved_tensors[0] ** 2 * gradient,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_compiled_with_gradients_and_writes():
    def fn(x, total):
        cubed, position = cube(x.sin())
        accumulate(total[1], cubed.detach())
        return cubed * 2, position + 1, total.sum()

    record = check(fn, torch.randn(5, requires_grad=True), torch.randn(2, 5), fallback=True)
    assert "supplied.cube.default" in record.fallback_ops


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, source = (
        tmp_path_factory.mktemp("operators") / "operators.so",
        Path(__file__).with_name("custom_operators.c"),
    )
    run_program("cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-I", PREFIX / "include", source, "-o", path)
    return path


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(0.25), requires_grad=False)
        self.register_buffer("total", torch.zeros(3, 2))

    def forward(self, x, shift):
        first, _ = blend([x, x.t().contiguous().t().exp()], None, 2)
        kept = x[x[:, 0] > 0]
        second, mean = blend([kept, kept], self.bias, 0.5, [x.shape[0], shift.item()], how="mean", flip=True)
        accumulate(self.total[:, 1], first.sum(0))
        accumulate(first[1:], x[1:])
        return first, second, mean, self.total * 2


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_package(library, decompose):
    eager, shift = Model(), torch.tensor(3)
    program = export(eager, torch.randn(4, 3), shift, dynamic=({0: AUTO}, None), decompose=decompose)
    braze.load_operators(library)
    model = packaged(program, operators=["supplied::blend", accumulate])
    for rows in (4, 9, 3):
        assert_same_call(model, eager, torch.randn(rows, 3), shift)
    with pytest.raises(RuntimeError, match="supplied::blend: the shift -1 is negative"):
        model(torch.randn(4, 3), torch.tensor(-1))
    assert_same_call(model, eager, torch.randn(4, 3), shift)


class Total(nn.Module):
    def forward(self, x):
        return blend([x, x + 1], None, 0.5)[1]


def test_command(library, tmp_path):
    source, package, inputs = tmp_path / "model.pt2", tmp_path / "model.brz", tmp_path / "x.npy"
    torch.export.save(export(Total(), torch.ones(4)), source)
    np.save(inputs, np.ones(4, np.float32))
    refusal = braze_command("compile", source, status=1)
    assert re.search(r"--operator:\s+supplied.blend.default at .*\.py:\d+", refusal)
    braze_command("compile", source, "--operator", BLEND)
    assert "not registered: supplied::blend" in braze_command("run", package, inputs, status=1)
    assert "10" in braze_command("run", package, inputs, "--operators", library)

    for schema, problem in [
        ("supplied::blend", "not a schema"),
        (BLEND[:-1], "not a schema"),
        ("supplied::blend(Tensor[] parts) -> (Tensor, Tensor)", "an argument that its schema lacks"),
        (BLEND.replace("=False", ""), "an argument that the call lacks"),
        (BLEND.replace("float", "str"), "not what its schema says"),
        (BLEND.replace("float", "Device"), "cannot pass a Device"),
        ("supplied::view(Tensor(a) x) -> Tensor(a)", "only new tensors"),
        ("aten::fft_rfft(Tensor x) -> Tensor", "not of your own library"),
    ]:
        assert problem in braze_command("compile", source, "--operator", schema, status=1)
    assert "only on CPU targets" in braze_command(
        "compile", source, "--operator", BLEND, "--target", "sm_90", status=1
    )


def test_bad_libraries_and_names(tmp_path):
    with pytest.raises(OSError, match="cannot find"):
        braze.load_operators(tmp_path / "absent.so")
    with pytest.raises(OSError, match="cannot load"):
        braze.load_operators(__file__)
    with pytest.raises(ValueError, match="does not define the table"):
        braze.load_operators(PREFIX / "lib/libbraze_runtime.so")
    with pytest.raises(ValueError, match="knows no operator"):
        braze.package(export(torch.nn.ReLU(), torch.ones(2)), io.BytesIO(), operators=["supplied::absent"])


def test_example(capsys):
    runpy.run_path(str(EXAMPLE.parent / "custom_operator/package_model.py"), run_name="__main__")
    assert "tensor" in capsys.readouterr().out
