"""The `options` and `mode` arguments of torch.compile."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from braze._quantization import Quantization, parse_quantization

# These tune Inductor. Libraries pass them whatever the backend is, and Braze has one way to compile.
MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
TARGETS = ("x86-64-v4", "x86-64-v3", "aarch64", "portable")


@dataclass(frozen=True)
class Options:
    freeze: bool = False
    fallback: bool = True
    reference: bool = False
    target: str | None = None
    activation_quantization: Quantization | None = None


def parse_options(mode: str | None, options: Mapping[str, Any] | None) -> Options:
    if mode is not None and mode not in MODES:
        raise ValueError(f"unknown mode {mode!r}; the valid modes are {', '.join(MODES)}")
    options = dict(options or {})
    valid = [option.name for option in fields(Options)]
    for name, value in options.items():
        if name not in valid:
            raise ValueError(f"unknown Braze option {name!r}; the valid options are {', '.join(valid)}")
        if name == "target":
            if value is not None and value not in TARGETS:
                raise ValueError(f"unknown target {value!r}; the valid targets are {', '.join(TARGETS)}")
        elif name == "activation_quantization":
            options[name] = parse_quantization(value)
        elif not isinstance(value, bool):
            raise TypeError(f"the Braze option {name!r} is True or False, not {value!r}")
    return Options(**options)
