"""Packages models for a target, runs them with the example program, and holds the results against eager.

python check_packages.py TARGET [EMULATOR] RUN_PACKAGE
"""

import sys
import tempfile
from pathlib import Path

import numpy
import torch
from torch import nn
from torch.nn import functional

import braze
import stored_packages
from packages import export, round_as_torchao, run_program
from support import assert_close


class Joined(nn.Module):
    """Takes and gives what .npy holds, and gives one tensor."""

    def __init__(self, model, dtype):
        super().__init__()
        self.model = model.to(dtype).eval() if isinstance(model, nn.Module) else model
        self.dtype = dtype

    def forward(self, x):
        results = self.model(x.to(self.dtype))
        return torch.cat(
            [y.double().flatten() for y in (results if isinstance(results, tuple) else [results])]
        )


def floats(x):
    rows = x.softmax(-1), functional.layer_norm(x, x.shape[-1:]), x.cumsum(-1), x.var(0), x.amax(1), x.mT * 2
    return *rows, x.erf(), x.tanh(), x.sin(), x.abs().log1p().sqrt(), (x * 4).round(), x.sort().values


def integers(x):
    n = (x * 50).long()
    casts = n.to(torch.int8), n.short() * 999, n.int() << 3, x.half(), x.bfloat16(), x.to(torch.float8_e4m3fn)
    moves = (
        x.gather(1, n % x.shape[1]),
        functional.pad(x[:, ::2].flip(1), (3, 2)),
        x.index_add(1, n[0] % 7, x),
    )
    return *casts, *moves, n // 7, n.sum(1), x.argmax(1), (x > 2).any(1)


def attention(x):
    return functional.scaled_dot_product_attention(x, x.flip(2), x, is_causal=True), x @ x.mT


def layers():
    return nn.Sequential(nn.Linear(150, 203), nn.GELU(), nn.Linear(203, 37))


def convolutions():
    return nn.Sequential(
        nn.Conv2d(5, 70, 3, padding=1),
        nn.Conv2d(70, 70, 3, 2, groups=70),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(70, 19, 3, 2),
    )


torch.manual_seed(0)
# The model, the type that it computes in, the input's sizes but the first, and the package's options.
CASES = {
    "floats": (floats, torch.float32, (83,), {}),
    "doubles": (floats, torch.float64, (21,), {}),
    "integers": (integers, torch.float32, (53,), {}),
    "attention": (attention, torch.float32, (2, 45, 24), {}),
    "attention in bfloat16": (attention, torch.bfloat16, (2, 19, 40), {}),
    "convolutions": (convolutions(), torch.float32, (5, 13, 21), {}),
    "layers": (layers(), torch.float32, (150,), {}),
    "layers in float64": (layers(), torch.float64, (150,), {}),
    "layers in float16": (layers(), torch.float16, (150,), {}),
    "layers in bfloat16": (layers(), torch.bfloat16, (150,), {}),
    "layers in int8": (layers(), torch.float32, (150,), {"quantize": "int8"}),
}


@torch.no_grad()
def main(folder, target, *command):
    def run(package, x):
        numpy.save(folder / "x.npy", x.numpy())
        assert run_program(*command, package, folder / "y.npy", folder / "x.npy") == f"ran on {target}\n"
        return torch.from_numpy(numpy.load(folder / "y.npy"))

    for name, (model, dtype, sizes, options) in CASES.items():
        joined = Joined(model, dtype)
        program = export(joined, torch.randn(4, *sizes), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        package = braze.package(program, folder / "model.brz", targets=target, **options)
        if "quantize" in options:
            round_as_torchao(model[0].weight)
            round_as_torchao(model[2].weight)
        for rows in 2, 29:
            x = torch.randn(rows, *sizes)
            assert_close(run(package, x).to(dtype), joined(x).to(dtype))
        print(name, "passed")
    if target in stored_packages.TARGETS:
        ids = stored_packages.example(9)
        assert_close(
            run(stored_packages.FOLDER / "version_1.brz", ids), stored_packages.Stored()(ids, keep=3)["best"]
        )
        print("the stored package passed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
