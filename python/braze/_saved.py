"""Changes the form in which tensors pass from a forward graph to its backward graph.

The saved tensors follow the `first` outputs of the one, and are the inputs of the same `names` in the other.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _operators
from braze._quantization import Quantization

aten = torch.ops.aten


def add_before(place: Node, target: Any, args: tuple[Any, ...], value: Any) -> Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(target, args)
    node.meta = {"val": value, "stack_trace": place.meta.get("stack_trace")}
    return node


def _permute_before(place: Node, node: Node, order: Sequence[int]) -> Node:
    fake = node.meta["val"].permute(order)
    view = add_before(place, aten.permute.default, (node, order), fake)
    copy = add_before(place, aten.clone.default, (view,), fake.new_empty(fake.shape))
    copy.kwargs = {"memory_format": torch.contiguous_format}
    return copy


def move_channels_last(forward: GraphModule, backward: GraphModule, names: set[str], first: int) -> None:
    output = forward.graph.output_node()
    results: Any = output.args[0]
    inputs = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}

    def move(node: Node) -> Node:
        arrival, last = inputs[node.name], node.meta["val"].dim() - 1
        moved = _permute_before(node.next, node, [0, *range(2, last + 1), 1])
        arrival.meta = {"val": moved.meta["val"]}
        readers = list(arrival.users)
        restored = _permute_before(start, arrival, [0, last, *range(1, last)])
        for reader in readers:
            reader.replace_input_with(arrival, restored)
        return moved

    start = next(x for x in backward.graph.nodes if x.op != "placeholder")
    output.args = ((*results[:first], *(move(x) if x.name in names else x for x in results[first:])),)


def quantize(
    forward: GraphModule, backward: GraphModule, names: set[str], first: int, how: Quantization
) -> int:
    """Returns how many tensors it has replaced."""
    output = forward.graph.output_node()
    results: Any = output.args[0]
    inputs = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    chosen = [node for node in results[first:] if node.name in names]
    # The new tensors go before the old ones in both graphs.
    front = next(node for node in inputs.values() if isinstance(node.meta.get("val"), torch.Tensor))
    parts: list[Node] = []
    for node in chosen:
        fake, place = node.meta["val"], node.next
        while place.op == "placeholder":
            place = place.next
        arguments = (how.quant_type, how.use_scaling)
        made = add_before(place, _operators.to_fp8, (node, *arguments), _operators.to_fp8(fake, *arguments))
        received: list[Node | None] = [None, None]
        for index, part in enumerate(made.meta["val"]):
            parts.append(add_before(place, operator.getitem, (made, index), part))
            with backward.graph.inserting_before(front):
                received[index] = arrival = backward.graph.placeholder(f"fp8_{len(parts)}")
            arrival.meta["val"] = part
        start = next(x for x in backward.graph.nodes if x.op != "placeholder")
        restored = fake.new_empty_strided(fake.shape, fake.stride())
        inputs[node.name].replace_all_uses_with(
            add_before(start, _operators.from_fp8, (*received, fake.dtype), restored)
        )
    for node in chosen:
        backward.graph.erase_node(inputs[node.name])
    output.args = ((*results[:first], *parts, *(x for x in results[first:] if x.name not in names)),)
    return len(chosen)
