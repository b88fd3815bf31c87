"""What the nodes of Dynamo's graph call and give."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _torch


def all_nodes(module: GraphModule) -> Iterator[Node]:
    """Those of nested graphs too."""
    for part in _torch.graph_modules(module):
        yield from part.graph.nodes


def examples(numbers: Sequence[Any]) -> list[int]:
    """Comparing the symbols themselves would add guards."""
    values = [n if isinstance(n, int) else _torch.example_value(n) for n in numbers]
    return [2 if n is None else n for n in values]


def memory_order(x: torch.Tensor) -> list[int]:
    """The dimensions whose strides matter, outermost first."""
    sizes, strides = examples(x.shape), examples(x.stride())
    return sorted((d for d, n in enumerate(sizes) if n > 1), key=lambda d: -strides[d])


def fake_of(argument: object) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else None


def called_name(node: Node) -> str:
    is_call = node.op in ("call_function", "call_method")
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default") if is_call else ""
