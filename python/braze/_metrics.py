"""A record of each compiled graph."""

from dataclasses import dataclass, field


@dataclass
class Metrics:
    """What compiling one graph did."""

    is_forward: bool
    """False for the backward graph of a training step."""
    kernels: int = 0
    """The kernels that one call runs."""
    fallback_ops: list[str] = field(default_factory=list)
    """The operators that run in PyTorch, each named once."""
    cache_hit: bool = False
    """Whether the program came from the disk cache."""
    scratch_bytes: int = 0
    """The memory for intermediate tensors that one call needs, at the sizes of the first call."""
    phase_seconds: dict[str, float] = field(default_factory=dict)
    """The time spent in each phase, in the order they ran."""


records: list[Metrics] = []


def metrics() -> list[Metrics]:
    """Returns a record for each graph that this process has compiled, oldest first."""
    return list(records)


def note_fallback(record: Metrics, name: str) -> None:
    if name not in record.fallback_ops:
        record.fallback_ops.append(name)
