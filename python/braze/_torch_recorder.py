"""A dispatch mode that writes down the ATen operators that reach it. See _torch.py about private names."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode, autograd_would_have_decomposed

from braze import _layout, _native, _torch
from braze._sizes import simplify

aten = torch.ops.aten
Decompositions = Mapping[Any, Callable[..., Any]]


class NeedsAutograd(Exception):
    """The graph is one for AOTAutograd. The message says why."""


_QUERIES = {
    *(torch.ops.prim.device.default, torch.ops.prim.layout.default, aten.dim.default),
    *(aten.sym_size.default, aten.sym_stride.default, aten.sym_numel.default),
    *(aten.sym_storage_offset.default, aten.is_contiguous.default, aten.is_contiguous.memory_format),
}
_DEPENDS_ON_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# Their schemas do not admit that they return views, or that they write to running statistics.
_SECRET_VIEWS = ("aten._unsafe_view.", "aten.unsafe_split")
_SECRET_WRITERS = ("aten.native_batch_norm.", "aten.cudnn_batch_norm.", "aten.miopen_batch_norm.")


@dataclass(frozen=True)
class _Kind:
    is_composite: bool
    is_recordable: bool
    writes: bool
    # Of its first argument.
    is_view: bool
    # The position of `dropout_p`, if it has one.
    dropout: int | None


@functools.cache
def _kind(target: OpOverload) -> _Kind:
    name, schema, tags = str(target), target._schema, set(target.tags)
    dropout = next((i for i, x in enumerate(schema.arguments) if x.name == "dropout_p"), None)
    is_recordable = (
        name.startswith("aten.")
        and _native.operator_is_native(name)
        and not name.startswith(_SECRET_WRITERS)
        and (not schema.is_mutable or _torch.describe_operator(target).is_in_place)
        and torch.Tag.inplace_view not in tags
        and (torch.Tag.nondeterministic_seeded not in tags or dropout is not None)
        and (tags.isdisjoint(_DEPENDS_ON_DATA) or target is aten.index.Tensor)
    )
    is_view = any(x.alias_info for x in schema.returns) or name.startswith(_SECRET_VIEWS)
    return _Kind(target._can_decompose(), is_recordable, schema.is_mutable, is_view, dropout)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [x for item in value for x in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _check_sharing(target: OpOverload, operands: Sequence[torch.Tensor], result: Any) -> None:
    """Writes follow the fake tensors' storages, which a decomposition need not share as eager does."""
    storages = list(map(_torch.storage_identity, operands))
    for storage in map(_torch.storage_identity, tensors_in(result)):
        if storage != storages[0] if _kind(target).is_view else storage in storages:
            raise NeedsAutograd(f"a result of {target} does not share memory as its schema says")
        storages.append(storage)


class Recorder(TorchDispatchMode):
    def __init__(self, decompositions: Decompositions) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = Graph()
        self.constants: dict[str, torch.Tensor] = {}
        # The identities of storages.
        self.written: set[int] = set()
        self.stack_trace: str | None = None
        self._decompositions = decompositions
        # By a fake tensor's identity. The node keeps it alive.
        self._nodes: dict[int, Node] = {}

    def add(self, node: Node, value: Any) -> None:
        node.meta["val"], node.meta["stack_trace"] = value, self.stack_trace
        if isinstance(value, torch.Tensor):
            if not _layout.is_plain(value):
                raise NeedsAutograd(f"only PyTorch can read the result of {node.target}")
            self._nodes[id(value)] = node
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                # A GPU's attention also returns lengths and seeds, which only its backward pass reads.
                if isinstance(item, list | tuple) or (
                    isinstance(item, torch.Tensor) and _layout.is_plain(item)
                ):
                    self.add(self.graph.call_function(operator.getitem, (node, index)), item)
        elif value is not None and node.op != "placeholder":
            raise NeedsAutograd(f"{node.target} returns a {type(value).__name__}")

    def add_outputs(self, outputs: tuple[Any, ...]) -> None:
        self._with_arguments(self.graph.output(()), (outputs,), {})

    def _with_arguments(self, node: Node, args: Any, kwargs: Any) -> Node:
        """A symbolic size stays bare, as the builder takes it. FX would warn of that in a new node."""
        node._update_args_kwargs(*map_aggregate((args, kwargs), self._argument))
        return node

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return simplify(value)
        if id(value) not in self._nodes:
            raise NeedsAutograd("a tensor is neither an input nor a result")
        return self._nodes[id(value)]

    def __torch_dispatch__(self, target: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if target in _QUERIES:
            return target(*args, **kwargs)
        if target is aten.lift_fresh.default:
            return self._add_constant(args[0])
        kind, operands = _kind(target), tensors_in([args, list(kwargs.values())])
        # Inference mode skips the autograd keys, where this otherwise happens.
        if kind.is_composite and autograd_would_have_decomposed(target, operands):
            with self:
                return target.decompose(*args, **kwargs)
        result = NotImplemented
        if target in self._decompositions and not kind.writes:
            with self:
                result = self._decompositions[target](*args, **kwargs)
        if result is NotImplemented:
            result = self._add_call(target, kind, args, kwargs)
        _check_sharing(target, operands, result)
        return result

    def _add_call(self, target: OpOverload, kind: _Kind, args: Any, kwargs: Any) -> Any:
        is_random = kind.dropout is not None and any(args[kind.dropout : kind.dropout + 1])
        is_masked = target is aten.index.Tensor and any(x.itemsize == 1 for x in tensors_in(args[1]))
        if not kind.is_recordable or is_random or kwargs.get("dropout_p") or is_masked:
            raise NeedsAutograd(f"it calls {target}")
        node = self._with_arguments(self.graph.call_function(target), args, kwargs)
        result = target(*args, **kwargs)
        self.add(node, result)
        if kind.writes:
            self.written.add(_torch.storage_identity(result))
        return result

    def _add_constant(self, constant: torch.Tensor) -> Any:
        if type(constant) is not torch.Tensor:
            raise NeedsAutograd("a constant has no values")
        name = f"constant{len(self.constants)}"
        self.constants[name] = constant
        result = aten.lift_fresh.default(constant)
        self.add(self.graph.call_function(aten.lift_fresh_copy.default, (self.graph.get_attr(name),)), result)
        return result
