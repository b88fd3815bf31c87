"""The model of the packages in stored/, one for each version of the format, and the script that makes them.

    python stored_packages.py

A stored package stands for those that users hold, so it is never made again: this refuses to replace one.
Making one needs a C compiler for AArch64, and the oldest NVRTC at hand, since no older driver reads its PTX.
"""

import json
import sys
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import braze

FOLDER = Path(__file__).parent / "stored"
TARGETS = ["x86-64-v3", "aarch64", "compute_75"]


def pattern(*sizes, step):
    """Numbers that no release of PyTorch's generator can change."""
    return (torch.arange(torch.Size(sizes).numel()) * step % 23 / 23 - 0.5).reshape(sizes)


class Stored(nn.Module):
    """Reaches each precompiled routine, a check inside a kernel, state and every kind of port."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(pattern(10, 8, step=3))
        self.filter = nn.Parameter(pattern(8, 8, 3, step=5))
        self.weight = nn.Parameter(pattern(16, 8, step=7))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids, *, keep):
        self.calls.add_(1)
        x = functional.conv1d(functional.embedding(ids, self.table).mT, self.filter, padding=1).mT
        x = functional.linear(x, self.weight)[:, None]
        x = functional.scaled_dot_product_attention(x, x, x)
        return {"best": x.topk(keep).values + self.calls, "length": ids.shape[1]}


def example(length):
    return (torch.arange(2 * length) * 7 % 10).reshape(2, length)


def main():
    shapes = {"ids": {1: torch.export.Dim("length", max=40)}, "keep": None}
    program = torch.export.export(Stored(), (example(5),), {"keep": 3}, dynamic_shapes=shapes)
    made = braze.package(program, FOLDER / "new.brz", metadata={"title": "café"}, targets=TARGETS)
    with zipfile.ZipFile(made) as archive:
        path = FOLDER / f"version_{json.loads(archive.read('manifest.json'))['version']}.brz"
    if path.exists():
        made.unlink()
        sys.exit(f"{path} exists")
    made.rename(path)


if __name__ == "__main__":
    main()
