"""Hands PyTorch's branches and loops to the C graph builder, as src/aten/flow.c describes them."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule, Node

from braze import _layout
from braze._sizes import simplify
from braze._torch import Symbolic, describe_operator

if TYPE_CHECKING:
    from braze._graph import Graph

# In each of these, `fakes` are the results as PyTorch traced them. Numbers travel in 0-d tensors.


def _held(graph: "Graph", items: Sequence[Any]) -> list[Any]:
    return [graph.hold_number(x) if isinstance(x, Symbolic | int | float) else x for x in items]


def _as_tensors(fakes: Sequence[Any], held: Sequence[Any]) -> list[Any]:
    return [x if isinstance(x, torch.Tensor) else value.fake for x, value in zip(fakes, held, strict=True)]


def _unheld(graph: "Graph", fakes: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The results, from a value for each of them that `_varying` keeps."""
    remaining = iter(values)
    results = ((x, next(remaining) if _varies(x) else x) for x in fakes)
    return [graph.read_number(value, x) if isinstance(x, Symbolic) else value for x, value in results]


def _varies(fake: object) -> bool:
    return isinstance(fake, torch.Tensor | Symbolic)


def _varying(fakes: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    return [item for fake, item in zip(fakes, items, strict=True) if _varies(fake)]


def _inputs(module: GraphModule, count: int) -> list[Any]:
    return [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")[:count]]


def _cond(
    graph: "Graph",
    fakes: list[Any],
    condition: Any,
    yes: GraphModule,
    no: GraphModule,
    operands: Sequence[Any],
) -> list[Any]:
    fakes = list(map(simplify, fakes))
    graph.add_own("braze.cond.begin", condition=condition)
    with graph.sizes.region():
        graph.add_own(
            "braze.cond.otherwise", values=_held(graph, _varying(fakes, graph.inline(yes, operands)))
        )
    with graph.sizes.region():
        values = _held(graph, _varying(fakes, graph.inline(no, operands)))
    results = graph.add_own("braze.cond.end", _as_tensors(_varying(fakes, fakes), values), values=values)
    return _unheld(graph, fakes, results)


def _while_loop(
    graph: "Graph",
    fakes: list[Any],
    test: GraphModule,
    body: GraphModule,
    initial: Sequence[Any],
    others: Sequence[Any],
    trace: bool = False,
) -> list[Any]:
    values = _held(graph, initial)
    carried = graph.add_own(
        "braze.loop.begin", _as_tensors(_inputs(body, len(values)), values), values=values
    )
    with graph.sizes.region():
        graph.add_own("braze.loop.test", condition=graph.inline(test, [*carried, *others])[0])
        values = _held(graph, graph.inline(body, [*carried, *others]))
    results = graph.add_own("braze.loop.end", _as_tensors(fakes, values), values=values, trace=trace)
    return _unheld(graph, fakes, _varying(fakes, results))


def _scan(
    graph: "Graph",
    fakes: list[Any],
    body: GraphModule,
    initial: Sequence[Any],
    stacks: Sequence[Any],
    others: Sequence[Any],
) -> list[Any]:
    count = len(initial)
    inputs = graph.add_own(
        "braze.loop.begin", _inputs(body, count + len(stacks)), values=initial, stacks=stacks
    )
    with graph.sizes.region():
        values = _varying(fakes, graph.inline(body, [*inputs, *others]))
    results = graph.add_own(
        "braze.loop.end", _varying(fakes, fakes), values=values[:count], rows=values[count:]
    )
    return _unheld(graph, fakes, results)


def _map(
    graph: "Graph", fakes: list[Any], body: GraphModule, stacks: Sequence[Any], others: Sequence[Any]
) -> list[Any]:
    return _scan(graph, fakes, body, (), stacks, others)


def _associative_scan(
    graph: "Graph", fakes: list[Any], combine: GraphModule, stacks: Sequence[Any], others: Sequence[Any]
) -> Any:
    inputs = graph.add_own("braze.loop.begin", _inputs(combine, 2 * len(stacks)), stacks=stacks, folds=True)
    with graph.sizes.region():
        values = graph.inline(combine, [*inputs, *others])
    return graph.add_own("braze.loop.end", fakes, values=values)


_OPERATORS: dict[str, Callable[..., list[Any]]] = {
    "higher_order.cond": _cond,
    "higher_order.while_loop": _while_loop,
    "higher_order.while_loop_stack_output": functools.partial(_while_loop, trace=True),
    "higher_order.scan": _scan,
    "higher_order.map_impl": _map,
    "higher_order.associative_scan": _associative_scan,
}


def find(name: str, node: Node, device: torch.device) -> Callable[..., list[Any]] | None:
    """What adds the node, if it is a branch or a loop that writes nothing and returns plain tensors."""
    if name not in _OPERATORS or any(node.kwargs.values()):
        return None
    fakes = [*(node.meta.get("val") or ()), *(x.meta.get("val") for x in node.all_input_nodes)]
    tensors = (x for x in fakes if isinstance(x, torch.Tensor))
    return _OPERATORS[name] if all(_layout.is_plain(x, device) for x in tensors) else None


def waits_for_gpu(module: GraphModule) -> bool:
    """Whether the graph branches, loops or takes a number from a GPU's tensor."""
    for node in module.graph.nodes:
        name = describe_operator(node.target).name if node.op == "call_function" else None
        if name in _OPERATORS or (
            name == "aten._local_scalar_dense.default" and node.all_input_nodes[0].meta["val"].is_cuda
        ):
            return True
    return False
