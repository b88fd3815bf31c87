"""Offloaded weights as PyTorch sees them: tensors on the device, whose storages lie in pinned host memory.

A GPU can read that memory, so eager operators and fallbacks work as they are, and Dynamo captures the graph
of the resident model. The runtime knows the weights by their addresses.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from braze import _native
from braze._torch_subclasses import map_parts, plain_parts

# The attribute by which a storage keeps its memory alive.
_OWNER = "braze_offload"
_CPU = torch.device("cpu")
_storage_at: Callable[[int, torch.device, int], Any] = torch._C._construct_storage_from_data_pointer


class Usage(NamedTuple):
    """In bytes, as braze_offload_figure."""

    ring: int
    resident: int
    streamed: int


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def _owner(tensor: torch.Tensor) -> "_native.Offload | None":
    return getattr(tensor.untyped_storage(), _OWNER, None) if _is_plain(tensor) else None


def is_offloaded(tensor: torch.Tensor) -> bool:
    return any(_owner(part) for part in plain_parts(tensor))


def usage(module: torch.nn.Module) -> Usage:
    owners = (_owner(part) for weight in module.parameters() for part in plain_parts(weight))
    return Usage(*_native.offload_measure(next(filter(None, owners))))


class _Mover:
    def __init__(self, device: torch.device, budget: int) -> None:
        self._device = device
        self._offload = _native.offload_create(-1 if device == _CPU else device.index, budget)
        # Each original is freed as soon as nothing is left in it.
        self._copies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._origins: dict[int, torch.device] = {}

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        if not _is_plain(tensor) or not tensor.numel():
            return tensor.to(self._device)
        if _owner(tensor) is self._offload:
            return tensor
        tensor = tensor.resolve_conj().resolve_neg()
        original = tensor.untyped_storage()
        if original not in self._copies:
            self._copies[original] = self._copy(original)
        moved = torch.empty(0, dtype=tensor.dtype, device=self._device)
        return moved.set_(self._copies[original], tensor.storage_offset(), tensor.shape, tensor.stride())

    def move_back(self, tensor: torch.Tensor) -> torch.Tensor:
        if _owner(tensor) is not self._offload:
            return tensor
        return tensor.to(self._origins[tensor.untyped_storage().data_ptr()], copy=True)

    def _copy(self, original: torch.UntypedStorage) -> torch.UntypedStorage:
        address = _native.offload_allocate(self._offload, original.nbytes())
        _storage_at(address, _CPU, original.nbytes()).copy_(original)
        storage: torch.UntypedStorage = _storage_at(address, self._device, original.nbytes())
        setattr(storage, _OWNER, self._offload)
        self._origins[address] = original.device
        return storage


def _find_device(name: "str | torch.device") -> torch.device:
    device = torch.device(name)
    if device.type == "cpu":
        return _CPU
    if device.type != "cuda":
        raise ValueError(f"device is 'cuda', 'cuda:N' or 'cpu', not {name!r}")
    if not torch.cuda.is_available() or torch.version.hip:
        raise RuntimeError(f"cannot offload for {name!r}: PyTorch finds no NVIDIA GPU")
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"cannot offload for {name!r}: PyTorch finds {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


def move_weights(module: torch.nn.Module, name: "str | torch.device", budget: int) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"offload takes a torch.nn.Module, such as pipeline.transformer, not a {type(module).__name__}"
        )
    device = _find_device(name)
    for label, weight in (*module.named_parameters(), *module.named_buffers()):
        if weight.is_meta or torch.nn.parameter.is_lazy(weight):
            raise ValueError(f"cannot offload {label!r}, which has no values yet")
    mover = _Mover(device, budget)
    gradients = {id(weight.grad) for weight in module.parameters()}
    # Only tensors made outside inference mode have version counters.
    with torch.inference_mode(False), torch.no_grad():
        try:
            module._apply(lambda x: x.to(device) if id(x) in gradients else map_parts(x, mover.move))
        except (RuntimeError, MemoryError):
            module._apply(lambda x: map_parts(x, mover.move_back) if is_offloaded(x) else x)
            raise
