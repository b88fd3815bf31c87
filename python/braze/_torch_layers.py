"""Which operators tracing takes apart, and mends to how it traces the others."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch._subclasses import fake_impls

from braze import _recurrent

# PyTorch's decompositions of these give other values or strides than eager does.
_NEVER_DECOMPOSED = ("aten.upsample_", "aten._upsample_", "aten._scaled_dot_product_")


def core_decompositions(is_native: Callable[[str], bool]) -> dict[Any, Callable[..., Any]]:
    own: dict[Any, Callable[..., Any]] = {
        # Some derivatives make a tensor of zeros that has no memory, and which only PyTorch could read.
        torch.ops.aten._efficientzerotensor.default: torch.ops.aten.zeros.default,
    }
    return own | {
        operator: decomposition
        for operator, decomposition in _core_aten_decompositions_post_autograd().items()
        if not is_native(str(operator)) and not str(operator).startswith(_NEVER_DECOMPOSED)
    }


_INTERPOLATIONS = [
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
]


# Their gradients are channels-last if the incoming ones are.
_KEEP_FORMAT = ("upsample_bilinear2d", "upsample_trilinear3d", "_upsample_bilinear2d_aa")


def _interpolate(operator: Any, x: torch.Tensor, size: Any, *rest: Any) -> Any:
    """What a .vec overload does in C++, for sizes that may be symbolic."""
    *align_corners, scales = rest
    size = upsample_compute_output_size(x.size(), size, scales)
    return operator(x, size, *align_corners, *(scales or ()))


def _interpolation_gradient(
    keeps_format: bool,
    gradient: torch.Tensor,
    _output_size: Any,
    input_size: Sequence[Any],
    *_: Any,
    **__: Any,
) -> torch.Tensor:
    """PyTorch has most of these only in C++, which takes no symbolic sizes."""
    layout = suggest_memory_format(gradient) if keeps_format else torch.contiguous_format
    return torch.empty(input_size, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


_META = torch._C.DispatchKey.Meta
# Where PyTorch keeps the decompositions that tracing applies unasked.
_TRACING_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)


@contextlib.contextmanager
def _traced_as(
    overload: Any, decomposition: Callable[..., Any] | None, keys: Sequence[Any] = _TRACING_KEYS
) -> Iterator[None]:
    """With None, the operator is traced as it is."""

    def install(kernels: Mapping[Any, Any]) -> None:
        for key in keys:
            if key in kernels:
                overload.py_kernels[key] = kernels[key]
            elif key in overload.py_kernels:
                del overload.py_kernels[key]
        overload._dispatch_cache.clear()

    original = dict(overload.py_kernels)
    install(dict.fromkeys(keys, decomposition) if decomposition else {})
    try:
        yield
    finally:
        install(original)


def _multilabel_margin(x: torch.Tensor, target: torch.Tensor, reduction: int) -> Any:
    """The decomposition in torch 2.11 counts the padding after a sample's labels."""
    scores, labels = torch.atleast_2d(x, target)
    counts = labels.cummin(1).values >= 0
    named = (counts[:, :, None] & (labels[:, :, None] == torch.arange(scores.shape[1], device=x.device))).any(
        1
    )
    margins = (1 - scores.gather(1, labels * counts)[:, :, None] + scores[:, None]).relu()
    losses = torch.where(counts[:, :, None] & ~named[:, None], margins, 0).sum((1, 2)) / scores.shape[1]
    reduced = [losses.reshape(x.shape[:-1]), losses.mean(), losses.sum()][reduction]
    return reduced, named.to(x.dtype).reshape(target.shape)


def _dropout(decomposition: Callable[..., Any], x: torch.Tensor, p: float, train: bool) -> Any:
    """The decomposition in torch 2.11 makes a copy where eager returns its argument."""
    return decomposition(x, p, train) if train and p != 0 else x


def _unique_types(
    trace: Any, mode: Any, operator: Any, x: torch.Tensor, dim: Any, *rest: Any, **named: Any
) -> Any:
    """PyTorch traces the wrong rank for a negative `dim`, other strides than the CPU gives, and in 2.11 the
    wrong dtypes."""
    dim = None if dim is None else dim % max(x.dim(), 1)
    values, *numbers = trace(mode, operator, x, dim, *rest, **named)
    if dim and x.fake_device.type == "cpu":  # type: ignore[attr-defined]
        slices = values.new_empty(values.shape[dim], *values.shape[:dim], *values.shape[dim + 1 :])
        values = values.new_empty_strided(values.shape, slices.movedim(0, dim).stride())
    return values, *(part.new_empty(part.shape, dtype=torch.int64) for part in numbers)


@contextlib.contextmanager
def _unique_mended() -> Iterator[None]:
    trace = fake_impls._unique
    fake_impls._unique = functools.partial(_unique_types, trace)
    try:
        yield
    finally:
        fake_impls._unique = trace


@contextlib.contextmanager
def whole_layers() -> Iterator[None]:
    """Keeps these layers from PyTorch's decompositions, which depart from eager."""
    with contextlib.ExitStack() as stack:
        for name in _INTERPOLATIONS:
            packet = getattr(torch.ops.aten, name)
            stack.enter_context(_traced_as(packet.default, None))
            stack.enter_context(_traced_as(packet.vec, functools.partial(_interpolate, packet.default)))
        for name in (*_INTERPOLATIONS, "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
            overload = getattr(torch.ops.aten, f"{name}_backward").default
            if _META not in overload.py_kernels:
                describe = functools.partial(_interpolation_gradient, name in _KEEP_FORMAT)
                stack.enter_context(_traced_as(overload, describe, [_META]))
        stack.enter_context(
            _traced_as(torch.ops.aten.multilabel_margin_loss_forward.default, _multilabel_margin)
        )
        wrappers = {getattr(torch.ops.aten, name).input: trace for name, trace in _recurrent.STACKS.items()}
        for overload, trace in (wrappers | {torch.ops.aten.dropout.default: _dropout}).items():
            original = overload.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd]
            stack.enter_context(_traced_as(overload, functools.partial(trace, original)))
        for name, trace in _recurrent.CELLS.items():
            overload = getattr(torch.ops.aten, name).default
            original = functools.partial(overload._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
            stack.enter_context(_traced_as(overload, functools.partial(trace, original)))
        stack.enter_context(_unique_mended())
        yield
