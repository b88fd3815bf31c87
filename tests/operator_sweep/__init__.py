"""Holds Braze against eager on PyTorch's own operator samples. docs/operators.md describes the method."""
