"""The operators that the cut adds to a graph. C lowers them; PyTorch knows only their results' types."""

import torch

_library = torch.library.Library("braze", "FRAGMENT")
_library.define("take_draw(Device device) -> Tensor")
_library.define("with_draw(Tensor self, Tensor draw) -> Tensor")
_library.define("to_fp8(Tensor self, ScalarType dtype, bool scaled) -> Tensor[]")
_library.define("from_fp8(Tensor self, Tensor? exponents, ScalarType dtype) -> Tensor")

take_draw, with_draw = torch.ops.braze.take_draw.default, torch.ops.braze.with_draw.default
to_fp8, from_fp8 = torch.ops.braze.to_fp8.default, torch.ops.braze.from_fp8.default


def _with_draw(tensor: torch.Tensor, _draw: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor)


def _to_fp8(tensor: torch.Tensor, dtype: torch.dtype, scaled: bool) -> list[torch.Tensor]:
    exponents = [tensor.new_empty((*tensor.shape[:-1], 1), dtype=torch.uint8)] if scaled else []
    return [torch.empty_like(tensor, dtype=dtype), *exponents]


def _from_fp8(tensor: torch.Tensor, _exponents: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_like(tensor, dtype=dtype)


# register_fake would search every loaded module for its caller's source, on each import.
_library.impl("with_draw", _with_draw, "Meta")
_library.impl("to_fp8", _to_fp8, "Meta")
_library.impl("from_fp8", _from_fp8, "Meta")
