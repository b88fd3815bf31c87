"""Braze compiles PyTorch models: ``torch.compile(model, backend="braze")``.

Importing this package does not import PyTorch.
"""

from braze._metrics import Metrics, metrics

__all__ = ["Metrics", "metrics"]
