"""The "activation_quantization" option."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch

from braze import _layout

_FORMATS = (torch.float8_e5m2, torch.float8_e4m3fn)
_SOURCES = (torch.bfloat16, torch.float16, torch.float32)


@dataclass(frozen=True)
class Quantization:
    quant_type: torch.dtype = torch.float8_e5m2
    use_scaling: bool = True
    size_in_mb: float = 100
    exclude_primals: bool = False
    allowed_dtypes: tuple[torch.dtype, ...] = (torch.bfloat16,)

    def for_native(self) -> tuple[int, int, bool, bool]:
        dtypes = sum(1 << _layout.DTYPE_CODES[dtype] for dtype in set(self.allowed_dtypes))
        return dtypes, math.ceil(min(self.size_in_mb * 2**20, 2**62)), self.use_scaling, self.exclude_primals

    def for_inductor(self) -> dict[str, Any]:
        names = {
            "quant_type": str(self.quant_type),
            "allowed_dtypes": ";".join(map(str, self.allowed_dtypes)),
        }
        return vars(self) | names


def _dtype(key: str, given: object, valid: Sequence[torch.dtype]) -> torch.dtype:
    def short(dtype: object) -> str:
        return str(dtype).strip().removeprefix("torch.").removeprefix("float8_")

    for dtype in valid:
        if short(dtype) == short(given):
            return dtype
    raise ValueError(f"unknown dtype {given!r} in {key!r}; the valid ones are {', '.join(map(str, valid))}")


def _value(key: str, given: object) -> object:
    if key == "quant_type":
        return _dtype(key, given, _FORMATS)
    if key == "allowed_dtypes":
        listed = given.split(";") if isinstance(given, str) else given
        items = listed if isinstance(listed, list | tuple | set | frozenset) else [listed]
        return tuple(_dtype(key, item, _SOURCES) for item in items)
    if key != "size_in_mb":
        if not isinstance(given, bool):
            raise TypeError(f"{key!r} is True or False, not {given!r}")
    elif isinstance(given, bool) or not isinstance(given, int | float) or not given >= 0:
        raise ValueError(f"{key!r} is a number from 0 up, not {given!r}")
    return given


def parse_quantization(options: object) -> Quantization | None:
    if options is None:
        return None
    valid = [field.name for field in fields(Quantization)]
    if not isinstance(options, Mapping):
        raise TypeError(f"'activation_quantization' is a dict of {', '.join(valid)}, not {options!r}")
    for key in options:
        if key not in valid:
            raise ValueError(
                f"unknown key {key!r} in 'activation_quantization'; the valid keys are {', '.join(valid)}"
            )
    values: dict[str, Any] = {key: _value(key, given) for key, given in options.items()}
    return Quantization(**values)


def from_inductor(options: Mapping[str, Any] | None) -> Quantization | None:
    """Two of Inductor's keys are about guards on sizes, of which Braze adds none."""
    if options is None:
        return None
    ignored = ("skip_dynamo_guards", "quantize_dynamic_shape")
    return parse_quantization({key: value for key, value in options.items() if key not in ignored})
