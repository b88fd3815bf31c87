"""Text generation with transformers' models. Both libraries are imported only when they are needed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from braze._package import Destination, Project, Targets, package_programs

if TYPE_CHECKING:
    from torch.nn import Module
    from transformers import CompileConfig


def compile_config(
    *, fullgraph: bool = False, dynamic: bool | None = None, options: Mapping[str, Any] | None = None
) -> "CompileConfig":
    """For `model.generate(..., cache_implementation="static", compile_config=...)`, on a GPU or the CPU.

    The keywords are torch.compile's own.
    """
    from transformers import CompileConfig

    from braze._options import parse_options

    parse_options(None, options)
    config = CompileConfig(fullgraph=fullgraph, dynamic=dynamic, backend="braze")
    if options:
        # torch.compile takes a mode or options, never both.
        config.mode, config.options = None, dict(options)  # type: ignore[assignment]
    # Otherwise transformers leaves a model on the CPU uncompiled.
    config._compile_all_devices = True  # type: ignore[assignment]
    return config


def package_decoder(
    hf_model: "Module",
    path: Destination,
    *,
    max_length: int,
    quantize: str | None = None,
    metadata: Mapping[str, str] | None = None,
    targets: Targets = None,
    sources: bool = False,
) -> Destination:
    """Packages a causal language model for `Model.generate`, with a cache of `max_length` tokens.

    Returns `path`. The other keywords are as in `package`.
    """
    from braze._decoder import export_methods

    methods, limits = export_methods(hf_model, max_length)
    project = Project() if sources else None
    package_programs(
        methods,
        path,
        targets,
        {**(metadata or {}), **limits},
        project=project,
        quantize=quantize,
        single_copy=True,
    )
    return path
