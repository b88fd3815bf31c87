"""Where a tensor's elements lie in memory."""

from collections.abc import Sequence

import torch

from braze import _native, _torch

# In the order of braze_dtype.
DTYPES: tuple[torch.dtype, ...] = tuple(getattr(torch, name) for name in _native.DTYPE_NAMES)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
CPU = torch.device("cpu")


class InputsOverlap(Exception):
    """Ends a run before it has written anything: the graph assumes that a mutated input overlaps no other."""


def is_strided(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def is_plain(value: object, device: torch.device | None = None) -> bool:
    """Whether a program on `device`, or else on the value's own, can read it. All else is BRAZE_OPAQUE."""
    return (
        isinstance(value, torch.Tensor)
        and is_strided(value)
        and value.dtype in DTYPE_CODES
        and (value.is_cpu or (value.is_cuda and not torch.version.hip and device in (None, value.device)))
        and value.dim() <= _native.MAX_RANK
        and not _torch.is_lazy(value)
    )


def extent(tensor: torch.Tensor) -> int:
    """The bytes from the tensor's first element to the end of its last."""
    if not tensor.numel():
        return 0
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.itemsize


def spans_meet(a: torch.Tensor, b: torch.Tensor) -> bool:
    return max(a.data_ptr(), b.data_ptr()) < min(a.data_ptr() + extent(a), b.data_ptr() + extent(b))


def interleave(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two tensors provably keep to each other's gaps, as do two groups of a matrix's columns."""

    def steps(tensor: torch.Tensor) -> list[tuple[int, int]]:
        return [(n - 1, s * tensor.itemsize) for n, s in zip(tensor.shape, tensor.stride(), strict=True)]

    def reach(tensor: torch.Tensor, period: int) -> int:
        return tensor.itemsize + sum(count * step for count, step in steps(tensor) if step % period)

    distance = b.data_ptr() - a.data_ptr()
    periods = (step for _, step in steps(a) if step)
    return any(reach(a, period) <= distance % period <= period - reach(b, period) for period in periods)


def check_disjoint(a: torch.Tensor, b: torch.Tensor) -> None:
    """For two tensors whose spans meet."""
    if not interleave(a, b):
        raise InputsOverlap


def check_writes(args: Sequence[object], mutated: set[int]) -> None:
    """What a compiled program checks for itself, for a graph that PyTorch runs."""
    tensors = {i: x for i, x in enumerate(args) if mutated and isinstance(x, torch.Tensor) and is_strided(x)}
    # A sharded parameter may have no memory just now.
    tensors = {i: x for i, x in tensors.items() if x.untyped_storage().nbytes()}
    for position in mutated & tensors.keys():
        for i, other in tensors.items():
            if i != position and spans_meet(tensors[position], other):
                check_disjoint(tensors[position], other)


def lay_out(
    device: torch.device,
    sizes: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    tensor: torch.Tensor,
) -> torch.Tensor:
    """The tensor itself if it has this layout, or else a copy that does."""
    if tensor.shape != sizes:
        raise RuntimeError(
            f"a tensor has the sizes {list(tensor.shape)} where the graph expects {list(sizes)}"
        )
    if tensor.dtype == dtype and tensor.device == device and not _torch.is_lazy(tensor):
        found = tensor.stride()
        if found == strides or all(n == 1 or a == b for n, a, b in zip(sizes, found, strides, strict=True)):
            return tensor
    copy = torch.empty_strided(sizes, strides, dtype=dtype, device=device)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once] = tensor.detach()[once]
    return copy


def alias(
    sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype, tensor: torch.Tensor, offset: int
) -> torch.Tensor:
    """Shares the tensor's memory from `offset` elements on, without being a view in autograd's eyes."""
    if dtype == tensor.dtype:
        return _torch.reinterpret(tensor, sizes, strides, offset)  # type: ignore[no-any-return]
    start = tensor.storage_offset() * tensor.itemsize // dtype.itemsize + offset
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(
        tensor.untyped_storage(), start, sizes, strides
    )


def view(
    sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype, tensor: torch.Tensor, offset: int
) -> torch.Tensor:
    """Like `alias`, but shares the version counter, so autograd notices a write to an input it saved."""
    if dtype == tensor.dtype:
        return tensor.as_strided(sizes, strides, tensor.storage_offset() + offset)
    return alias(sizes, strides, dtype, tensor, offset)
