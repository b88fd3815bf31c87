"""Every use of a private PyTorch name. A new release of PyTorch can break this module and no other."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
import torch.nn.functional as F
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import fake_impls
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.printers import PythonPrinter

from braze import _recurrent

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


# PyTorch's decompositions of these give other values or strides than eager does.
_NEVER_DECOMPOSED = ("aten.upsample_", "aten._upsample_", "aten._scaled_dot_product_")


def core_decompositions(is_native: Callable[[str], bool]) -> dict[Any, Callable[..., Any]]:
    own: dict[Any, Callable[..., Any]] = {
        # Some derivatives make a tensor of zeros that has no memory, and which only PyTorch could read.
        torch.ops.aten._efficientzerotensor.default: torch.ops.aten.zeros.default,
    }
    return own | {
        operator: decomposition
        for operator, decomposition in _core_aten_decompositions_post_autograd().items()
        if not is_native(str(operator)) and not str(operator).startswith(_NEVER_DECOMPOSED)
    }


_INTERPOLATIONS = [
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
]


def _interpolate(operator: Any, x: torch.Tensor, size: Any, *rest: Any) -> Any:
    """What a .vec overload does in C++, for sizes that may be symbolic."""
    *align_corners, scales = rest
    size = upsample_compute_output_size(x.size(), size, scales)
    return operator(x, size, *align_corners, *(scales or ()))


# Where PyTorch keeps the decompositions that tracing applies unasked.
_TRACING_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)


@contextlib.contextmanager
def _traced_as(overload: Any, decomposition: Callable[..., Any] | None) -> Iterator[None]:
    """With None, the operator is traced as it is."""

    def install(kernels: Mapping[Any, Any]) -> None:
        for key in _TRACING_KEYS:
            if key in kernels:
                overload.py_kernels[key] = kernels[key]
            elif key in overload.py_kernels:
                del overload.py_kernels[key]
        overload._dispatch_cache.clear()

    original = dict(overload.py_kernels)
    install(dict.fromkeys(_TRACING_KEYS, decomposition) if decomposition else {})
    try:
        yield
    finally:
        install(original)


def _multilabel_margin(x: torch.Tensor, target: torch.Tensor, reduction: int) -> Any:
    """The decomposition in torch 2.11 counts the padding after a sample's labels."""
    scores, labels = torch.atleast_2d(x, target)
    counts = labels.cummin(1).values >= 0
    named = (counts[:, :, None] & (labels[:, :, None] == torch.arange(scores.shape[1], device=x.device))).any(
        1
    )
    margins = (1 - scores.gather(1, labels * counts)[:, :, None] + scores[:, None]).relu()
    losses = torch.where(counts[:, :, None] & ~named[:, None], margins, 0).sum((1, 2)) / scores.shape[1]
    reduced = [losses.reshape(x.shape[:-1]), losses.mean(), losses.sum()][reduction]
    return reduced, named.to(x.dtype).reshape(target.shape)


def _unique_types(
    trace: Any, mode: Any, operator: Any, x: torch.Tensor, dim: Any, *rest: Any, **named: Any
) -> Any:
    """PyTorch traces the wrong rank for a negative `dim`, other strides than the CPU gives, and in 2.11 the
    wrong dtypes."""
    dim = None if dim is None else dim % max(x.dim(), 1)
    values, *numbers = trace(mode, operator, x, dim, *rest, **named)
    if dim and x.fake_device.type == "cpu":  # type: ignore[attr-defined]
        slices = values.new_empty(values.shape[dim], *values.shape[:dim], *values.shape[dim + 1 :])
        values = values.new_empty_strided(values.shape, slices.movedim(0, dim).stride())
    return values, *(part.new_empty(part.shape, dtype=torch.int64) for part in numbers)


@contextlib.contextmanager
def _unique_mended() -> Iterator[None]:
    trace = fake_impls._unique
    fake_impls._unique = functools.partial(_unique_types, trace)
    try:
        yield
    finally:
        fake_impls._unique = trace


@contextlib.contextmanager
def whole_layers() -> Iterator[None]:
    """Keeps these layers from PyTorch's decompositions, which depart from eager."""
    with contextlib.ExitStack() as stack:
        for name in _INTERPOLATIONS:
            packet = getattr(torch.ops.aten, name)
            stack.enter_context(_traced_as(packet.default, None))
            stack.enter_context(_traced_as(packet.vec, functools.partial(_interpolate, packet.default)))
        stack.enter_context(
            _traced_as(torch.ops.aten.multilabel_margin_loss_forward.default, _multilabel_margin)
        )
        for name, trace in _recurrent.STACKS.items():
            overload = getattr(torch.ops.aten, name).input
            original = overload.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd]
            stack.enter_context(_traced_as(overload, functools.partial(trace, original)))
        for name, trace in _recurrent.CELLS.items():
            overload = getattr(torch.ops.aten, name).default
            original = functools.partial(overload._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
            stack.enter_context(_traced_as(overload, functools.partial(trace, original)))
        stack.enter_context(_unique_mended())
        yield


def graph_modules(module: torch.nn.Module) -> list[GraphModule]:
    """Dynamo's graph, which may be wrapped, and the graphs nested in it."""
    return [part for part in module.modules() if isinstance(part, GraphModule)]


def keep_attention_whole(module: GraphModule) -> None:
    """On a GPU, PyTorch takes attention apart if its mask is broadcast along the keys, as BERT's is."""
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        fake = mask.meta.get("example_value") if isinstance(mask, Node) else None
        if fake is None or not fake.is_cuda or not fake.dim() or str(fake.stride(-1)) != "0":
            continue
        with module.graph.inserting_before(node):
            node.replace_input_with(mask, module.graph.call_method("contiguous", (mask,)))
        # The rest of the graph was traced with a contiguous result.
        with module.graph.inserting_after(node):
            result = module.graph.call_method("contiguous", (node,))
        for user in [user for user in node.users if user is not result]:
            user.replace_input_with(node, result)
        module.recompile()


def keep_equalities(module: GraphModule) -> None:
    """Tracing replaces an item that is asserted to equal a size, and so drops the assertion."""
    for node in module.graph.find_nodes(op="call_method", target="item"):
        number, symbols = node.meta.get("example_value"), node.meta.get("unbacked_bindings")
        if not symbols or not isinstance(number, torch.SymInt) or expression(number) in symbols:
            continue
        with module.graph.inserting_before(node.next):
            holds = module.graph.call_method("eq", (node.args[0], node))
            message = "a value that depends on data differs from another that it must equal"
            check = module.graph.call_function(torch.ops.aten._assert_async.msg, (holds, message))
        check.meta["stack_trace"] = node.meta.get("stack_trace")
        module.recompile()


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
