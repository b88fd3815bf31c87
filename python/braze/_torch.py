"""Private PyTorch names. A new release of PyTorch can break only this module and those named _torch_*."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.printers import PythonPrinter

from braze._torch_layers import whole_layers

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
# Takes its arguments as one list, which it empties.
Boxed = Callable[[list[Any]], Sequence[Any]]
Compiler = Callable[[GraphModule], Boxed]

# (sizes, strides, dtype) and (tensor, sizes, strides, offset from the tensor's), without the dispatcher.
empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
reinterpret = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]
autocast_off = torch._C._DisableAutocast
real_tensors = _disable_current_modes


def version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def storage_identity(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill a block of memory, each place once."""
    return bool(torch.ops.aten.is_non_overlapping_and_dense(tensor))


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether the tensor's memory holds something other than its values."""
    return tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()


# Operators


@dataclass(frozen=True)
class Operator:
    name: str
    # In the schema's order, with their defaults. Empty if there is no schema.
    arguments: dict[str, object]
    is_mutable: bool
    # Whether a number that it returns follows from sizes alone.
    is_size_arithmetic: bool
    # Whether all that it changes is the elements of its first argument, which it returns.
    is_in_place: bool = False


_SIZE_QUERIES = ("aten.sym_size.", "aten.sym_stride.", "aten.sym_numel.", "aten.sym_storage_offset.")
# A schema gives the defaults of these types as the integers of their C++ enumerations.
_ENUMERATORS = {
    ("ScalarType", 4): torch.int64,
    ("Layout", 0): torch.strided,
    ("MemoryFormat", 0): torch.contiguous_format,
}


def _default(argument: Any) -> object:
    value = argument.default_value
    if isinstance(value, int):
        kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
        return _ENUMERATORS.get((kind, value), value)
    return value


def _is_in_place(target: Any) -> bool:
    schema = target._schema
    written = [i for i, x in enumerate(schema.arguments) if x.alias_info and x.alias_info.is_write]
    returns_it = written == [0] and len(schema.returns) == 1 and schema.name.endswith("_")
    return returns_it and torch.Tag.inplace_view not in target.tags


@functools.lru_cache(maxsize=4096)
def describe_operator(target: Any) -> Operator:
    if target is torch.ops.prims.convert_element_type.default:
        # AOTAutograd adds this synonym after decomposing, where it turns Python floats into tensors.
        return Operator("aten._to_copy.default", {"self": None, "dtype": None}, False, False)
    if isinstance(target, OpOverload):
        name = str(target)
        arguments = {argument.name: _default(argument) for argument in target._schema.arguments}
        # This one's schema does not admit to moving its argument's memory.
        is_mutable = target._schema.is_mutable or name == "inductor.resize_storage_bytes_.default"
        return Operator(name, arguments, is_mutable, name.startswith(_SIZE_QUERIES), _is_in_place(target))
    if isinstance(target, HigherOrderOperator):
        return Operator(f"{target.namespace}.{target.name()}", {}, False, False)
    return Operator(getattr(target, "__name__", str(target)), {}, False, True)


# Symbolic sizes

EXPRESSION_GLOBALS: dict[str, Any] = dict(SYMPY_INTERP)


def expression(value: Symbolic) -> sympy.Basic:
    return value.node.expr


def example_value(value: Symbolic) -> Any:
    """None if the value depends on data."""
    return value.node.hint


def is_ragged(value: Symbolic) -> bool:
    """Whether it is no number, but stands for the lengths of a nested tensor's rows."""
    return bool(value.node.is_nested_int())


def bounds(owner: Symbolic, integer: sympy.Basic) -> tuple[sympy.Basic, sympy.Basic]:
    """What the guards of `owner`'s graph prove about an expression. Either end may be infinite."""
    shape_env: Any = owner.node.shape_env
    values = shape_env.bound_sympy(integer)
    return values.lower, values.upper


def python_text(value: sympy.Basic) -> str:
    """Source code that computes the expression, given EXPRESSION_GLOBALS and its symbols by name."""
    return str(PythonPrinter().doprint(value))


# Capture


def _dynamo_position(node: Node) -> int | None:
    origin: Any = node.meta.get("desc")
    while isinstance(origin, descriptors.SubclassGetAttrAOTInput):
        origin = origin.base
    return origin.idx if isinstance(origin, descriptors.PlainAOTInput) else None


def dynamo_positions(module: GraphModule) -> list[int | None]:
    """For each input of a forward graph, the input of Dynamo's graph that it is, or is a part of."""
    return [_dynamo_position(node) for node in module.graph.find_nodes(op="placeholder")]


def static_positions() -> set[int]:
    """The inputs of the forward graph being compiled that belong to a module."""
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    return set(metadata.static_input_indices)


def merges_inputs(module: GraphModule) -> bool:
    """Whether AOTAutograd replaced inputs that overlap by their common base."""
    merged = (descriptors.SyntheticBaseAOTInput, descriptors.ViewBaseAOTInput)
    return any(
        isinstance(node.meta.get("desc"), merged) for node in module.graph.find_nodes(op="placeholder")
    )


def mutated_positions(module: GraphModule) -> set[int]:
    """The inputs of the forward graph being compiled that get new values, inside the graph or after it."""
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    inputs = module.graph.find_nodes(op="placeholder")
    tokens = sum(isinstance(node.meta.get("desc"), descriptors.ForwardTokenAOTInput) for node in inputs)
    return {position for position, info in enumerate(metadata.input_info, tokens) if info.mutates_data}


def graph_modules(module: torch.nn.Module) -> list[GraphModule]:
    """Dynamo's graph, which may be wrapped, and the graphs nested in it."""
    return [part for part in module.modules() if isinstance(part, GraphModule)]


def takes_lists(inputs: Sequence[Any]) -> bool:
    """Compiled autograd passes lists of tensors, which `flatten_lists` takes apart."""
    return any(isinstance(x, list | tuple | dict) for x in inputs)


flatten_lists = flatten_graph_inputs


def _boxed(compiler: Compiler, wrap: Callable[[Any], Any] = lambda function: function) -> Any:
    def compile_boxed(module: GraphModule, _inputs: Sequence[Any]) -> Boxed:
        compiled = wrap(compiler(module))
        compiled._boxed_call = True
        return compiled  # type: ignore[no-any-return]

    return wrap(compile_boxed)


def capture(
    module: GraphModule,
    inputs: Sequence[Any],
    decompositions: dict[Any, Callable[..., Any]],
    *,
    inference: Compiler,
    forward: Compiler,
    backward: Compiler,
    partition: Callable[..., tuple[GraphModule, GraphModule]],
) -> Callable[..., Any]:
    """Traces Dynamo's graph to functional ATen graphs and hands each to its compiler.

    Dynamo's own wrapper around AOTAutograd would import much of Inductor for the sake of logging.
    """
    # Dynamo's splitter for DistributedDataParallel tells by this count that AOTAutograd took a part.
    counters["aot_autograd"]["total"] += 1
    # Nothing runs the graphs that it makes, so they need no Python code.
    with whole_layers(), _use_lazy_graph_module(True):
        return aot_module_simplified(
            module,
            inputs,
            inference_compiler=_boxed(inference),
            fw_compiler=_boxed(forward),
            # A backward pass may start inside a compiled function, where Dynamo would trace it.
            bw_compiler=_boxed(backward, torch.compiler.disable),
            partition_fn=partition,
            decompositions=decompositions,
            keep_inference_input_mutations=True,
        )
