"""Finds the first operator of a compiled graph whose result departs from eager's, and cuts it out."""

import bisect
import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node

from braze import _program, _torch, _torch_observe
from braze._accuracy import (
    Float64,
    Results,
    State,
    copy_with_layout,
    first_difference,
    in_float64,
    named_leaves,
)
from braze._graph import source_line
from braze._metrics import Metrics
from braze._options import Options
from braze._reproducer import Reproducer


@dataclass(frozen=True)
class Suspect:
    """An ATen graph, and one call of it."""

    module: GraphModule
    arguments: _program.Arguments
    options: Options
    is_forward: bool
    inputs: list[Any]
    # For the random generators.
    state: State

    def fresh_inputs(self) -> list[Any]:
        self.state.restore()
        return [copy_with_layout(x) if i in self.arguments.mutated else x for i, x in enumerate(self.inputs)]


class Finding(NamedTuple):
    operator: str | None
    source: str | None
    reproducer: Path | None


def _is_unspecified(node: Node) -> bool:
    """Uninitialized memory, and what one attention kernel keeps for its own backward pass."""
    if node.target is operator.getitem:
        producer: Any = node.args[0]
        return bool(node.args[1]) and "_scaled_dot_product" in str(producer.target)
    return "empty" in str(node.target)


def _results(
    suspect: Suspect, module: GraphModule, run: _torch.Boxed, widen: Callable[[Any], Any]
) -> Results:
    inputs = suspect.fresh_inputs()
    with torch.no_grad(), _torch.autocast_off():
        outputs = run(list(inputs))
    nodes = module.graph.find_nodes(op="output")[0].args[0]
    kept = [
        x
        for node, x in zip(nodes, outputs, strict=True)
        if isinstance(node, Node) and not _is_unspecified(node)
    ]
    return dict(named_leaves("", [kept, [widen(inputs[i]) for i in sorted(suspect.arguments.mutated)]]))


def _type_of(value: object) -> object:
    return (value.dtype, value.shape, value.device) if isinstance(value, torch.Tensor) else None


def _departs(suspect: Suspect, module: GraphModule, compiled: _torch.Boxed) -> bool:
    def run_exactly(mode: Float64) -> Results:
        def run(inputs: list[Any]) -> Any:
            with mode:
                return Interpreter(module).boxed_run(inputs)

        return _results(suspect, module, run, mode.widen)

    # Tracing and eager disagree on the types of some values that operators keep for their backward pass.
    # Eager may then refuse the graph's inputs, and the values themselves are no evidence.
    try:
        expected = _results(suspect, module, Interpreter(module).boxed_run, lambda x: x)
    except RuntimeError:
        return False
    actual = _results(suspect, module, compiled, lambda x: x)
    for name in [name for name, x in actual.items() if _type_of(x) != _type_of(expected.get(name))]:
        actual[name] = expected[name] = None
    return bool(first_difference(actual, expected, in_float64(run_exactly, expected, suspect.state)))


@contextlib.contextmanager
def inspecting() -> Iterator[tuple[list[Suspect], set[str]]]:
    """Compiles everything anew, and checks each call of a graph. The list gets the first that departs.

    The set gets the operators that PyTorch cannot run, whose graphs go unchecked.
    """
    suspects: list[Suspect] = []
    own_operators: set[str] = set()

    def inspect(
        compiled: _torch.Boxed,
        module: GraphModule,
        arguments: _program.Arguments,
        options: Options,
        record: Metrics,
    ) -> _torch.Boxed:
        if names := {str(x.target) for x in module.graph.nodes if str(x.target).startswith("braze.")}:
            own_operators.update(names)
            return compiled

        def run(inputs: list[Any]) -> Any:
            if not suspects:
                copies = list(map(copy_with_layout, inputs))
                suspect = Suspect(module, arguments, options, record.is_forward, copies, State())
                if _departs(suspect, module, compiled):
                    suspects.append(suspect)
                suspect.state.restore()
            return compiled(inputs)

        return run

    _torch_observe.forget_compiled_code()
    _program.inspectors.append(inspect)
    try:
        yield suspects, own_operators
    finally:
        _program.inspectors.remove(inspect)
        _torch_observe.forget_compiled_code()


def _producer(node: Node) -> Node:
    """An operator and the getitems that take its results apart count as one."""
    return _producer(node.all_input_nodes[0]) if node.target is operator.getitem else node


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _frontier(nodes: Sequence[Node]) -> list[Node]:
    """The tensors that the rest of the graph needs from these."""
    inside = set(nodes)
    return [x for x in nodes if _is_tensor(x) and not inside.issuperset(x.users) and not _is_unspecified(x)]


def _extract(
    module: GraphModule, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]
) -> GraphModule:
    graph, copies = Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = node.meta
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return GraphModule(module, graph)


class _Search:
    def __init__(self, suspect: Suspect) -> None:
        self._suspect, graph = suspect, suspect.module.graph
        self._calls = [x for x in graph.nodes if x.op == "call_function"]
        self.operators = [x for x in self._calls if _producer(x) is x]

    def _nodes_of(self, operators: Sequence[Node]) -> list[Node]:
        wanted = set(operators)
        return [x for x in self._calls if _producer(x) in wanted]

    def prefix_departs(self, last: int) -> bool:
        """Whatever the rest needs becomes an output, so all before the cut fuses as it did in the whole."""
        suspect, graph = self._suspect, self._suspect.module.graph
        nodes = self._nodes_of(self.operators[: last + 1])
        inputs, attributes = graph.find_nodes(op="placeholder"), graph.find_nodes(op="get_attr")
        module = _extract(suspect.module, inputs, [*attributes, *nodes], _frontier(nodes))
        compiled = _program.compile_aten(module, suspect.arguments, suspect.options, Metrics(True))
        return _departs(suspect, module, compiled)

    def reproducer(self, operators: Sequence[Node], outputs: Sequence[Node]) -> Reproducer:
        """Its inputs are what eager computes for them."""
        suspect, graph = self._suspect, self._suspect.module.graph
        nodes = self._nodes_of(operators)
        inside = set(nodes)
        inputs = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside))
        placeholders = graph.find_nodes(op="placeholder")
        earlier = [
            x for x in self._calls if x < operators[-1] and x.target is not torch.ops.aten.copy_.default
        ]
        head = _extract(suspect.module, placeholders, [*graph.find_nodes(op="get_attr"), *earlier], inputs)
        with torch.no_grad(), _torch.autocast_off():
            values = Interpreter(head).boxed_run(suspect.fresh_inputs())
        frozen = {placeholders[position] for position in suspect.arguments.frozen}
        values = [
            torch.nn.Parameter(x, requires_grad=False) if node in frozen else x
            for node, x in zip(inputs, values, strict=True)
        ]
        is_dynamic = any(isinstance(x.meta.get("val"), _torch.Symbolic) for x in placeholders)
        module = _extract(suspect.module, inputs, nodes, [x for x in outputs if x in inside])
        return Reproducer(module, values, suspect.options, is_dynamic)

    def reproducers(self, last: int) -> Iterator[Reproducer]:
        """The operator alone, then with ever more of what it depends on, and at last with all before it."""
        prefix, culprit = self.operators[: last + 1], self.operators[last]
        outputs = _frontier(self._nodes_of(prefix))
        needed = {culprit}
        for node in reversed(prefix):
            if node in needed:
                needed.update(map(_producer, node.all_input_nodes))
        ancestors = [x for x in prefix if x in needed]
        own = [x for x in outputs if _producer(x) is culprit]
        for power in range((len(ancestors) - 1).bit_length() + 1):
            yield self.reproducer(ancestors[-(1 << power) :], own)
        yield self.reproducer(prefix, outputs)


def minify(suspect: Suspect, departs: Callable[[Callable[..., Any], list[Any]], bool]) -> Finding:
    """`departs` verifies a compiled function on some inputs."""
    search, now = _Search(suspect), State()
    if not search.operators:
        return Finding(None, None, None)
    try:
        # The whole graph is known to depart.
        last = bisect.bisect_left(range(len(search.operators) - 1), True, key=search.prefix_departs)
        culprit = search.operators[last]
        name = _torch.describe_operator(culprit.target).name
        source = source_line(culprit.meta.get("stack_trace") or "")
        for reproducer in search.reproducers(last):
            if not reproducer.can_be_written():
                break
            if departs(reproducer.compile(), reproducer.inputs):
                return Finding(name, source, reproducer.write(name, source))
        return Finding(name, source, None)
    finally:
        now.restore()
