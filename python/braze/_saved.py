"""Changes the form in which tensors pass from a forward graph to its backward graph."""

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


class Handover:
    """The saved tensors follow the `first` outputs of the one graph, and are inputs of the other."""

    def __init__(self, forward: GraphModule, backward: GraphModule, first: int) -> None:
        self._output, self._backward = forward.graph.output_node(), backward.graph
        results: Any = self._output.args[0]
        self._returned = results[:first]
        # Both by the names that the tensors have in the joint graph.
        self._sent: dict[str, Node] = {node.name: node for node in results[first:]}
        self._received = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}

    def _start(self) -> Node:
        start: Node = next(x for x in self._backward.nodes if x.op != "placeholder")
        return start

    def move_channels_last(self, names: set[str]) -> None:
        for name in [name for name in self._sent if name in names]:
            node, arrival = self._sent[name], self._received[name]
            last, readers = node.meta["val"].dim() - 1, list(arrival.users)
            self._sent[name] = _permute_before(node.next, node, [0, *range(2, last + 1), 1])
            arrival.meta = {"val": self._sent[name].meta["val"]}
            restored = _permute_before(self._start(), arrival, [0, last, *range(1, last)])
            for reader in readers:
                reader.replace_input_with(arrival, restored)
        self._output.args = ((*self._returned, *self._sent.values()),)

    def quantize(self, names: set[str], how: Quantization) -> int:
        """Comes last. Returns how many tensors it has replaced."""
        chosen = [name for name in self._sent if name in names]
        # The new tensors go before the old ones in both graphs.
        front = next(x for x in self._received.values() if isinstance(x.meta.get("val"), torch.Tensor))
        parts: list[Node] = []
        for name in chosen:
            node = self._sent.pop(name)
            fake, place = node.meta["val"], node.next
            while place.op == "placeholder":
                place = place.next
            arguments = (how.quant_type, how.use_scaling)
            made = add_before(
                place, _operators.to_fp8, (node, *arguments), _operators.to_fp8(fake, *arguments)
            )
            received: list[Node | None] = [None, None]
            for index, part in enumerate(made.meta["val"]):
                parts.append(add_before(place, operator.getitem, (made, index), part))
                with self._backward.inserting_before(front):
                    received[index] = arrival = self._backward.placeholder(f"fp8_{len(parts)}")
                arrival.meta["val"] = part
            restored = fake.new_empty_strided(fake.shape, fake.stride())
            self._received[name].replace_all_uses_with(
                add_before(self._start(), _operators.from_fp8, (*received, fake.dtype), restored)
            )
        for name in chosen:
            self._backward.erase_node(self._received.pop(name))
        self._output.args = ((*self._returned, *parts, *self._sent.values()),)
        return len(chosen)
