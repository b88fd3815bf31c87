"""braze.offload. Importing this does not import PyTorch."""

from typing import TYPE_CHECKING, TypeVar

from braze import _native

if TYPE_CHECKING:
    import torch

_Module = TypeVar("_Module", bound="torch.nn.Module")
_MOST_BYTES = 2**63 - 1


def parse_budget(budget: int | str) -> int:
    """At least one, since to C no bytes mean no budget."""
    if isinstance(budget, str):
        return max(_native.parse_bytes(budget), 1)
    if isinstance(budget, bool) or not (hasattr(budget, "__index__") or isinstance(budget, float)):
        raise TypeError(f'a budget is a number of bytes, or text such as "2GiB", not {budget!r}')
    if not budget >= 0:
        raise ValueError(f"a budget cannot be {budget} bytes")
    return max(int(min(budget, _MOST_BYTES)), 1)


def offload(module: _Module, *, device: "str | torch.device" = "cuda", budget: int | str) -> _Module:
    """Moves the module's weights to pinned host memory, from where compiled calls stream them to `device`.

    They take at most `budget` of its memory: bytes, or text such as "4GiB". To PyTorch they are ordinary
    tensors on `device`, so use this in place of ``module.to(device)``. Returns the module.
    """
    from braze import _torch_offload

    _torch_offload.move_weights(module, device, parse_budget(budget))
    return module
