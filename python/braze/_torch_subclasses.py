"""The plain tensors inside a tensor subclass, such as the integers and scales of a quantized weight."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def is_wrapper(value: object) -> bool:
    return is_traceable_wrapper_subclass(value)


def plain_parts(value: Any) -> list[torch.Tensor]:
    """A plain tensor is its own part. A wrapper may list other things too, as DTensor does its mesh."""
    if is_wrapper(value):
        return [x for name in value.__tensor_flatten__()[0] for x in plain_parts(getattr(value, name))]
    return [value] if isinstance(value, torch.Tensor) else []


def map_parts(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if not is_wrapper(value):
        return change(value) if isinstance(value, torch.Tensor) else value
    names, context = value.__tensor_flatten__()
    parts = {name: map_parts(getattr(value, name), change) for name in names}
    return type(value).__tensor_unflatten__(parts, context, value.shape, value.stride())
