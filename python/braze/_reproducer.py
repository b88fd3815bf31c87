"""A few ATen operators as a script that runs alone."""

import dataclasses
import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from braze import _native
from braze._options import Options

_DEFINITIONS = """\
import math
import operator
import sys
from math import inf, nan
from pathlib import Path

import torch
from torch import device

import braze


class Reproducer(torch.nn.Module):
{forward}


compiled = torch.compile(Reproducer(), backend="braze", dynamic={dynamic}, options={options!r})
"""

_SCRIPT = """\
# Braze {braze} with PyTorch {torch} gives another answer than eager for these operators.
# The first to depart is {operator!r}, called at {source!r}.
{definitions}
inputs = torch.load(Path(__file__).with_name("inputs.pt"), weights_only=True)
with torch.no_grad():
    result = braze.verify(compiled, *inputs)
print(result)
sys.exit(0 if result.ok else 1)
"""


@dataclass(frozen=True)
class Reproducer:
    module: GraphModule
    inputs: list[Any]
    options: Options
    is_dynamic: bool

    def can_be_written(self) -> bool:
        """Not if an input is the subgraph of a higher-order operator, or an object of the user's."""
        return all(isinstance(x, torch.Tensor | int | float) for x in self.inputs)

    def _definitions(self) -> str:
        # A reproducer saves no activations.
        given = vars(dataclasses.replace(self.options, activation_quantization=None))
        options = {key: x for key, x in given.items() if x != getattr(Options(), key)}
        forward = textwrap.indent(self.module.code.strip(), "    ")
        return _DEFINITIONS.format(forward=forward, dynamic=self.is_dynamic, options=options)

    def compile(self) -> Callable[..., Any]:
        """The very function that the script would verify."""
        names: dict[str, Any] = {"__name__": "reproducer"}
        exec(self._definitions(), names)
        compiled: Callable[..., Any] = names["compiled"]
        return compiled

    def write(self, operator: str, source: str | None) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="braze-reproducer-"))
        torch.save(self.inputs, folder / "inputs.pt")
        script = folder / "reproducer.py"
        versions = {"braze": _native.BRAZE_VERSION, "torch": torch.__version__}
        text = _SCRIPT.format(operator=operator, source=source, definitions=self._definitions(), **versions)
        script.write_text(text, encoding="utf-8")
        return script
