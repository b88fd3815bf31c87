"""Traces an inference graph to ATen operators in one pass, where AOTAutograd takes two slow ones.

AOTAutograd is there for derivatives, tensor subclasses and a graph without writes. The C builder takes writes
and views as they come, so a graph that needs nothing else is only run on fake tensors and written down.
See _torch.py about private names.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch._aot_autograd import runtime_wrappers
from torch._guards import TracingContext
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_arg

from braze import _layout, _torch
from braze._sizes import is_static, simplify
from braze._torch_layers import whole_layers
from braze._torch_recorder import Decompositions, NeedsAutograd, Recorder, tensors_in

# (tensor, dimensions): after a graph break, Dynamo then takes those sizes as symbolic at once.
_mark_dynamic: Callable[[torch.Tensor, set[int]], None] = (
    vars(runtime_wrappers).get("mark_dynamo_propagated_dynamic_indices")
    or vars(runtime_wrappers)["maybe_mark_dynamic_helper"]
)
_count_writes = torch._C._increment_version


@dataclass
class Trace:
    """An ATen graph with the inputs of Dynamo's. It may write in place, and has sizes as bare arguments."""

    module: GraphModule
    # By position: the inputs that it writes to, and those that belong to a module.
    mutated: set[int]
    static: set[int]
    # For each output, the input that it is, or else its symbolic dimensions.
    returned_inputs: dict[int, int]
    dynamic_outputs: dict[int, set[int]]
    # Whether it has no writes and no symbols, so that FX can interpret it and any part of it.
    is_simple: bool

    def as_function(self, compiled: _torch.Boxed) -> Callable[..., Any]:
        """What Dynamo calls in place of its graph. It keeps nothing of the trace alive."""
        mutated, returned, dynamic = sorted(self.mutated), self.returned_inputs, self.dynamic_outputs
        if not (mutated or returned or dynamic):
            return lambda *args: compiled([*args])

        def run(*args: Any) -> Any:
            if mutated:
                _count_writes([args[position] for position in mutated])
            outputs: Any = compiled([*args])
            for index, position in returned.items():
                outputs.insert(index, args[position])
            for index, dimensions in dynamic.items():
                _mark_dynamic(outputs[index], dimensions)
            return outputs

        return run


# Dynamo's graph

_ENTER_AUTOCAST, _EXIT_AUTOCAST = (vars(torch.amp)[name] for name in ("_enter_autocast", "_exit_autocast"))
_SET_GRAD = torch._C._set_grad_enabled
# All that the functions of these modules do is compute, through the dispatcher or on numbers.
_PURE_MODULES = {
    *("_operator", "math", "torch.functional", "torch.nn.functional"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special"),
    "braze._traced_strides",
}
_PURE_FUNCTIONS = {
    *(torch.sym_float, torch.sym_int, torch.sym_max, torch.sym_min, torch.sym_not, torch.sym_sum),
    *(getattr, torch.Size, torch._C._log_api_usage_once, _ENTER_AUTOCAST, _EXIT_AUTOCAST, _SET_GRAD),
}
# These reach a tensor's autograd state, address or storage without an operator that would show it.
_HIDDEN_EFFECTS = {
    *("backward", "requires_grad_", "retain_grad", "detach_", "share_memory_", "as_subclass", "rename_"),
    *("data", "grad", "data_ptr", "untyped_storage", "numpy", "apply_", "map_", "map2_", "set_"),
}


def _name(node: Node) -> str:
    return str(node.args[1] if node.target is getattr else getattr(node.target, "__name__", node.target))


def _shows_all_it_does(node: Node) -> bool:
    target, name = node.target, _name(node)
    if node.op == "call_method" or target is getattr:
        return not (name in _HIDDEN_EFFECTS or name.startswith("register_") or _is_private(name))
    if node.op != "call_function":
        return node.op in ("placeholder", "output")
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target).startswith("aten.")
    if getattr(torch._C._VariableFunctions, name, None) is target:
        return not (name in _HIDDEN_EFFECTS or _is_private(name))
    return target in _PURE_FUNCTIONS or getattr(target, "__module__", None) in _PURE_MODULES


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def _check_graph(module: GraphModule, inputs: Sequence[Any]) -> None:
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        raise NeedsAutograd("a transform or a dispatch mode is active")
    records_gradients = torch.is_grad_enabled()
    for node in module.graph.nodes:
        if not _shows_all_it_does(node):
            raise NeedsAutograd(f"it calls {_name(node)}")
        if node.meta.get("unbacked_bindings"):
            raise NeedsAutograd(f"{_name(node)} gives a number that is not known while tracing")
        records_gradients |= node.target is _SET_GRAD and bool(node.args[0])
    if records_gradients and any(getattr(x, "requires_grad", False) for x in inputs):
        raise NeedsAutograd("an input requires a gradient")


def _fake_input(context: Any, x: Any) -> Any:
    if isinstance(x, torch.SymInt) and _torch.example_value(x) is not None:
        return x
    if type(x) not in (torch.Tensor, torch.nn.Parameter) or not _layout.is_plain(x):
        raise NeedsAutograd(f"an input is a {type(x).__name__} that only PyTorch can read")
    # What Dynamo decided about its sizes.
    sizes = context.tensor_to_context[x]
    fake = context.fake_mode.from_tensor(
        x, static_shapes=False, symbolic_context=sizes, source=sizes.tensor_source
    )
    if any(isinstance(n, torch.SymInt) and _torch.example_value(n) is None for n in fake.shape):
        raise NeedsAutograd("an input's size has no example")
    return fake


# Running it


@contextlib.contextmanager
def _modes_restored() -> Iterator[list[Any]]:
    """Yields a list for the autocast regions that are open. A compiled program sets no mode itself."""
    grad, caches, regions = torch.is_grad_enabled(), torch.is_autocast_cache_enabled(), list[Any]()
    torch.set_autocast_cache_enabled(False)
    try:
        yield regions
        if regions or torch.is_grad_enabled() != grad:
            raise NeedsAutograd("it leaves a mode changed")
    finally:
        for region in reversed(regions):
            _EXIT_AUTOCAST(region)
        _SET_GRAD(grad)
        torch.set_autocast_cache_enabled(caches)


def _run(module: GraphModule, fakes: Sequence[Any], recorder: Recorder) -> Sequence[Any]:
    values = dict(zip(module.graph.find_nodes(op="placeholder"), fakes, strict=True))
    with _modes_restored() as regions, recorder:
        for node in module.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            target: Any = node.target
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            recorder.stack_trace = node.meta.get("stack_trace")
            if node.op == "call_method":
                target, args = getattr(args[0], target), args[1:]
            values[node] = target(*args, **kwargs)
            if target is _ENTER_AUTOCAST:
                regions.append(values[node])
                # A cast that autocast remembered would outlive the trace, and miss a write.
                torch.set_autocast_cache_enabled(False)
            elif target is _EXIT_AUTOCAST:
                regions.remove(args[0])
    outputs: Any = module.graph.output_node().args[0]
    return list(map_arg(outputs, values.__getitem__))


def _check_memory(graph: Graph, fakes: Sequence[Any], outputs: Sequence[Any], written: set[int]) -> None:
    """Refuses what AOTAutograd would mend around the program."""
    inputs = {id(x): _torch.storage_identity(x) for x in tensors_in(fakes)}
    storages = list(inputs.values())
    if len(inputs) < len(tensors_in(fakes)) or any(storages.count(x) > 1 for x in written & set(storages)):
        raise NeedsAutograd("inputs overlap")
    for x in tensors_in(outputs):
        if id(x) not in inputs and (x.requires_grad or _torch.storage_identity(x) in storages):
            raise NeedsAutograd("an output is a view of an input, or requires a gradient")
    if written and any("as_strided" in str(node.target) for node in graph.nodes):
        raise NeedsAutograd("it has both writes and as_strided")
    tensors = [x for node in graph.nodes for x in tensors_in(node.meta.get("val"))]
    if any(x.is_cuda for x in tensors) and any(
        x.is_cpu and _torch.storage_identity(x) in written for x in tensors
    ):
        raise NeedsAutograd("it runs on a GPU and writes to a tensor on the CPU")


def trace(module: GraphModule, inputs: Sequence[Any], decompositions: Decompositions) -> Trace:
    """Raises NeedsAutograd, and then has changed nothing that AOTAutograd would see."""
    context: Any = TracingContext.try_get()
    if (
        context is None
        or type(context.fake_mode) is not FakeTensorMode
        or not isinstance(module, GraphModule)
    ):
        raise NeedsAutograd("it does not come straight from Dynamo")
    _check_graph(module, inputs)
    recorder, placeholders = Recorder(decompositions), module.graph.find_nodes(op="placeholder")
    try:
        fakes = [_fake_input(context, x) for x in inputs]
        for node, fake in zip(placeholders, fakes, strict=True):
            recorder.add(recorder.graph.placeholder(node.name), fake)
        with context.fake_mode, enable_python_dispatcher(), whole_layers():
            outputs = _run(module, fakes, recorder)
    except NeedsAutograd:
        raise
    except Exception as error:
        # If the fault is the graph's, AOTAutograd will meet it too, and Dynamo knows its exceptions.
        raise NeedsAutograd(str(error)) from error
    _check_memory(recorder.graph, fakes, outputs, recorder.written)

    tensors = {i: x for i, x in enumerate(fakes) if isinstance(x, torch.Tensor)}
    positions = {id(x): i for i, x in tensors.items()}
    returned = {i: positions[id(x)] for i, x in enumerate(outputs) if id(x) in positions}
    made = {i: x for i, x in enumerate(outputs) if i not in returned}
    recorder.add_outputs(tuple(made.values()))
    dynamic = {
        i: {d for d, n in enumerate(x.shape) if isinstance(simplify(n), torch.SymInt)}
        for i, x in made.items()
        if isinstance(x, torch.Tensor)
    }
    return Trace(
        _LazyGraphModule(recorder.constants, recorder.graph),
        mutated={i for i, x in tensors.items() if _torch.storage_identity(x) in recorder.written},
        static={
            i
            for i, node in enumerate(placeholders)
            if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        },
        returned_inputs=returned,
        dynamic_outputs={i: dimensions for i, dimensions in dynamic.items() if dimensions},
        is_simple=not recorder.written and len(tensors) == len(fakes) and all(map(is_static, fakes)),
    )
