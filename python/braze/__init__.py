"""Braze compiles PyTorch models: ``torch.compile(model, backend="braze")``, or ahead of time by `package`.

Importing this package does not import PyTorch.
"""

from braze import aoti
from braze._generation import compile_config, package_decoder
from braze._metrics import GraphBreak, Metrics, metrics, write_metrics, write_trace
from braze._model import Model, load, load_operators
from braze._offload import offload
from braze._package import package
from braze._profile import Profile, StepProfile, profile
from braze._report import report
from braze._verify import Verification, verify

__all__ = [
    "GraphBreak",
    "Metrics",
    "Model",
    "Profile",
    "StepProfile",
    "Verification",
    "aoti",
    "compile_config",
    "load",
    "load_operators",
    "metrics",
    "offload",
    "package",
    "package_decoder",
    "profile",
    "report",
    "verify",
    "write_metrics",
    "write_trace",
]
