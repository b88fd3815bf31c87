"""Packages a model that calls a custom operator, and runs it with the C function in operators.c."""

import os
import subprocess
import tempfile
from pathlib import Path

import torch

import braze


@torch.library.custom_op("example::soft_cap", mutates_args=())
def soft_cap(x: torch.Tensor, cap: float = 30.0) -> torch.Tensor:
    return cap * torch.tanh(x / cap)


@soft_cap.register_fake
def _(x: torch.Tensor, cap: float = 30.0) -> torch.Tensor:
    return torch.empty_like(x)


class Head(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(16, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = soft_cap(self.linear(x), 0.5)
        return logits.softmax(-1)


def main() -> None:
    model, x = Head().requires_grad_(False), torch.randn(2, 16)
    source, headers = Path(__file__).with_name("operators.c"), Path(braze.__file__).with_name("include")
    with tempfile.TemporaryDirectory() as folder:
        package, library = Path(folder, "head.brz"), Path(folder, "operators.so")
        braze.package(torch.export.export(model, (x,)), package, operators=[soft_cap])
        compiler = os.environ.get("CC", "cc").split()
        subprocess.run(
            [*compiler, "-shared", "-fPIC", "-O2", "-I", headers, source, "-lm", "-o", library], check=True
        )

        braze.load_operators(library)
        output = braze.load(package)(x)
    torch.testing.assert_close(output, model(x))
    print(output)


if __name__ == "__main__":
    main()
