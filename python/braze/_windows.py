"""as_strided may read an input's storage where the input has no elements. A program reads only its inputs, so
each such stretch of storage becomes one."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _layout, _torch
from braze._sizes import is_static

_READERS = (torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_copy.default)


@dataclass(frozen=True)
class Window:
    """Elements that start so far from the first one of the argument at `position`."""

    position: int
    shift: int
    length: int

    def of(self, args: Sequence[Any]) -> torch.Tensor:
        x: torch.Tensor = args[self.position]
        return x.detach().as_strided((self.length,), (1,), x.storage_offset() + self.shift)


def _window(node: Node, fakes: Sequence[Any], mutated: Collection[int]) -> Window | None:
    """None unless the call reads outside an input that does not change."""
    if node.target not in _READERS or node.kwargs:
        return None
    operand = node.all_input_nodes[0].meta["val"]
    arguments: Any = (*node.args, None)
    sizes, strides, offset = arguments[1:4]
    start = operand.storage_offset() if offset is None else offset
    storage = _torch.storage_identity(operand)
    owners = [
        i for i, x in enumerate(fakes) if _layout.is_strided(x) and _torch.storage_identity(x) == storage
    ]
    if not owners or any(i in mutated for i in owners):
        return None
    x, reach = fakes[owners[0]], node.meta["val"]
    # A symbolic number is a node under AOTAutograd, and bare in a direct trace.
    if len(node.all_input_nodes) > 1 or not (is_static(x) and is_static(reach)):
        return None
    shift = start - x.storage_offset()
    if not (type(shift) is int and _layout.is_plain(x) and x.dtype == reach.dtype and reach.numel()):
        return None
    length = 1 + sum((n - 1) * stride for n, stride in zip(sizes, strides, strict=True))
    is_inside = _torch.is_dense(x) and 0 <= shift <= x.numel() - length
    return None if is_inside else Window(owners[0], shift, length)


def add_windows(module: GraphModule, mutated: Collection[int]) -> tuple[GraphModule, list[Window]]:
    """The graph with further inputs, and what they are."""
    fakes = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    readers = (x for target in _READERS for x in module.graph.find_nodes(op="call_function", target=target))
    windows = {node.name: window for node in readers if (window := _window(node, fakes, mutated))}
    if not windows:
        return module, []
    graph = copy.deepcopy(module.graph)
    nodes = {node.name: node for node in graph.nodes}
    for name, window in windows.items():
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            source = graph.placeholder(f"window_of_{name}")
        with _torch.real_tensors():
            source.meta["val"] = window.of(fakes)
        reader = nodes[name]
        reader.args = (source, *reader.args[1:3], source.meta["val"].storage_offset())
    return GraphModule(module, graph), list(windows.values())
