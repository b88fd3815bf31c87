"""Hands a joint graph to C, which decides what is saved, and makes the two graphs from its answer."""

from collections.abc import Callable

import torch
from torch.fx import GraphModule, Node

from braze import _gpu, _layout, _native, _operators, _torch, _torch_training
from braze._errors import UnsupportedError
from braze._graph import Graph, Value, find_device, makes_random_numbers
from braze._metrics import Metrics, end_phase
from braze._options import Options
from braze._quantization import Quantization, from_inductor
from braze._saved import Handover, add_before
from braze._torch_training import Joint

aten = torch.ops.aten


def partition(joint: Joint, options: Options, record: Metrics) -> tuple[GraphModule, GraphModule]:
    end_phase(record, "capture")
    quantization = options.activation_quantization or from_inductor(_torch_training.inductor_quantization())
    try:
        cut = None if joint.needs_pytorch() else _Cut(joint, options, quantization)
    except UnsupportedError:
        cut = None
    modules = (
        cut.split(record)
        if cut
        else joint.split_in_pytorch(quantization.for_inductor() if quantization else None)
    )
    end_phase(record, "cut")
    return modules


def _make_draws_repeatable(module: GraphModule) -> None:
    """Gives each checkpointed random call its draw as a tensor, which is saved in place of the numbers."""
    for node in list(module.graph.nodes):
        if not (_torch_training.is_random(node) and _torch_training.must_recompute(node)):
            continue
        first = node.args[0]
        fake = first.meta.get("val") if isinstance(first, Node) else None
        if _native.operator_is_native(str(node.target)) and isinstance(fake, torch.Tensor):
            draw = add_before(
                node, _operators.take_draw, (fake.device,), fake.new_empty(2, dtype=torch.int64)
            )
            carrier = add_before(node, _operators.with_draw, (first, draw), torch.empty_like(fake))
            node.update_arg(0, carrier)
            _torch_training.mark_repeatable(carrier)
            _torch_training.mark_repeatable(node)


def _stand_in(place: Node, operand: Node) -> Node:
    """An empty tensor like the operand, for a call that needs only its sizes. It is never made."""
    fake = operand.meta["val"]
    layout = tuple(
        [
            n if isinstance(n, int) else add_before(place, query, (operand, i), n)
            for i, n in enumerate(numbers)
        ]
        for query, numbers in ((aten.sym_size.int, fake.shape), (aten.sym_stride.int, fake.stride()))
    )
    node = add_before(
        place, aten.empty_strided.default, layout, fake.new_empty_strided(fake.shape, fake.stride())
    )
    node.kwargs = {"dtype": fake.dtype, "device": fake.device}
    return node


def _drop_unused(module: GraphModule, is_stray: Callable[[Node], bool]) -> None:
    """FX keeps calls with effects, such as random ones, in any graph that has their arguments."""
    for node in reversed(module.graph.nodes):
        if node.op == "call_function" and not node.users and is_stray(node):
            module.graph.erase_node(node)


class _Cut:
    def __init__(self, joint: Joint, options: Options, quantization: Quantization | None) -> None:
        self._joint, self._quantization = joint, quantization
        joint.prepare()
        device = find_device(joint.module, options)
        if makes_random_numbers(device, options.fallback):
            _make_draws_repeatable(joint.module)
        with _torch.real_tensors():
            self._graph = graph = Graph(joint.module, device, (), options.fallback)
        # What cannot exist before the backward pass.
        self._late: set[Node] = set()
        for node in joint.module.graph.nodes:
            if _torch_training.begins_backward(node) or not self._late.isdisjoint(node.all_input_nodes):
                self._late.add(node)
        self._fates, twins, unread, self._moved, self._saved_bytes, self._spared_bytes = _native.graph_cut(
            graph.native,
            graph.origins,
            None if device == _layout.CPU else _gpu.target(device),
            self._marks(),
            quantization.for_native() if quantization else (0, 0, False, False),
        )
        self._twins = memoryview(twins).cast("i")
        self._unread = {
            call.name: {self._twins[x.handle] for i, x in enumerate(call.operands) if bits >> i & 1}
            for call, bits in zip(graph.calls, memoryview(unread).cast("Q"), strict=True)
        }

    def _results(self) -> list[Node]:
        """The gradients, and whatever else the backward pass does."""
        effects = (
            x for x in self._graph.nodes if x in self._late and x.op == "call_function" and not x.users
        )
        return [*self._joint.gradients(), *effects]

    def _marks(self) -> bytes:
        graph, joint = self._graph, self._joint
        count = len(graph.inputs) + len(graph.constants) + sum(len(call.results) for call in graph.calls)
        marks = bytearray(count + graph.is_seeded)
        wanted, static, overwritten = set(self._results()), joint.static_inputs(), joint.overwritten_inputs()
        for node, made in graph.nodes.items():
            bits = (
                _native.MARK_AFTER_FORWARD * (node in self._late)
                | _native.MARK_BACKWARD * _torch_training.is_backward(node)
                | _native.MARK_WANTED * (node in wanted)
                | _native.MARK_STATIC * (node in static or node.op == "get_attr")
                | _native.MARK_OVERWRITTEN * (node in overwritten)
                | _native.MARK_SAVE * _torch_training.must_save(node)
                | _native.MARK_RECOMPUTE * _torch_training.must_recompute(node)
            )
            for value in made if isinstance(made, list) else [made]:
                if isinstance(value, Value):
                    marks[value.handle] |= bits
        return bytes(marks)

    def _handle(self, node: Node) -> int | None:
        value = self._graph.nodes.get(node)
        return value.handle if isinstance(value, Value) else None

    def _fate(self, node: Node) -> int | None:
        handle = self._handle(node)
        return None if handle is None else self._fates[handle]

    def _merge_twins(self) -> None:
        first: dict[int, Node] = {}
        for node in self._graph.nodes:
            handle = self._handle(node)
            if handle is not None and (twin := first.setdefault(self._twins[handle], node)) is not node:
                node.replace_all_uses_with(twin)

    def _is_saved(self, node: Node) -> bool:
        if node in self._late or node.op == "get_attr":
            return False
        value = node.meta.get("val")
        if node.op == "placeholder" or isinstance(value, torch.SymInt | torch.SymFloat):
            return True
        if isinstance(value, torch.SymBool):
            return node.name in self._unread
        return self._fate(node) not in (None, _native.FATE_COMPUTED)

    def _trace_backward(self, results: list[Node]) -> set[Node]:
        """The nodes of the backward graph, its inputs included."""
        needed, pending = set(results), list(results)
        while pending:
            node = pending.pop()
            if self._is_saved(node):
                continue
            for operand in node.all_input_nodes:
                is_absent = self._fate(operand) == _native.FATE_UNUSED and operand not in self._late
                if is_absent and self._handle(operand) in self._unread.get(node.name, ()):
                    node.replace_input_with(operand, _stand_in(node, operand))
            pending += [x for x in node.all_input_nodes if x not in needed]
            needed.update(node.all_input_nodes)
        return needed

    def split(self, record: Metrics) -> tuple[GraphModule, GraphModule]:
        joint, results = self._joint, self._results()
        self._merge_twins()
        needed = self._trace_backward(results)
        # In the graph's order, so that every process makes the same graphs.
        saved = [node for node in joint.module.graph.nodes if node in needed and self._is_saved(node)]
        forward, backward = joint.split(saved)
        names = {node.name for node in needed}
        _drop_unused(forward, _torch_training.is_backward)
        _drop_unused(backward, lambda node: node.name not in names)

        record.saved_bytes, record.quantized_bytes_spared = self._saved_bytes, self._spared_bytes
        moved = {x.name for x in saved if (handle := self._handle(x)) is not None and self._moved[handle]}
        handover = Handover(forward, backward, joint.forward_outputs)
        handover.move_channels_last(moved)
        quantized = {node.name for node in saved if self._fate(node) == _native.FATE_QUANTIZED}
        if quantized and self._quantization:
            record.quantized_tensors = handover.quantize(quantized, self._quantization)
            record.quantization_rewrites = 1
            _torch_training.count_quantization()
        return joint.finish(forward, backward)
