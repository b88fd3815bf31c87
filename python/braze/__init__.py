"""Braze compiles PyTorch models: ``torch.compile(model, backend="braze")``.

Importing this package does not import PyTorch.
"""

from braze._generation import compile_config
from braze._metrics import GraphBreak, Metrics, metrics, write_metrics, write_trace
from braze._profile import Profile, StepProfile, profile
from braze._report import report
from braze._verify import Verification, verify

__all__ = [
    "GraphBreak",
    "Metrics",
    "Profile",
    "StepProfile",
    "Verification",
    "compile_config",
    "metrics",
    "profile",
    "report",
    "verify",
    "write_metrics",
    "write_trace",
]
