"""Holds a compiled function against eager PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from braze._model import Model
from braze.aoti import AOTICompiledModel


@dataclass(frozen=True)
class Verification:
    """The outcome of braze.verify. It is true if `ok`, and prints as an explanation."""

    ok: bool
    output: str | None = None
    """The first result that differs, such as "output[0]" or "gradient of head.weight"."""
    difference: str | None = None
    operator: str | None = None
    """The first operator whose result departs from eager's, such as "aten.tanh.default"."""
    source: str | None = None
    """Your file and line that called it."""
    reproducer: Path | None = None
    """A script that shows the fault with the fewest operators found."""
    note: str | None = None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [
            "The compiled code is as accurate as eager." if self.ok else f"{self.output}: {self.difference}",
            self.operator
            and f"The first operator to depart is {self.operator} at {self.source or 'no known line'}",
            self.reproducer and f"Reproducer: {self.reproducer}",
            self.note,
        ]
        return "\n".join(str(line) for line in lines if line)


def verify(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Verification:
    """Calls `fn` eagerly, in float64 and compiled, and compares outputs, changed tensors and gradients.

    Pass what torch.compile returned to check it with its options. Tensors and random generators are left as
    they were. After a failure the process compiles its functions anew.
    """
    if isinstance(fn, Model | AOTICompiledModel):
        raise TypeError(
            "a loaded package has no eager model to be verified against. "
            "Save eager's results, and check them with `braze run --expect`"
        )
    # Importing braze does not import PyTorch.
    from braze import _trial

    return _trial.verify(fn, args, kwargs)
