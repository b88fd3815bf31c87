"""What packaging asks of torch.export, and the private names that this takes."""

import collections
import copy
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from braze import _native
from braze._torch_subclasses import is_wrapper


def _name_named_tuples(spec: Any) -> None:
    """PyTorch exports any namedtuple, but saves only those that have been given a name."""
    if spec.type is collections.namedtuple and spec.context not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{spec.context.__module__}.{spec.context.__qualname__}"
        pytree._register_namedtuple(spec.context, serialized_type_name=name)
    for child in spec.children():
        _name_named_tuples(child)


def require_values(program: ExportedProgram, weights: bool) -> None:
    """PyTorch saves a tensor that has no values as if it were all zeros."""
    for name, value in {**(program.state_dict if weights else {}), **program.constants}.items():
        if isinstance(value, FakeTensor) or (isinstance(value, torch.Tensor) and value.is_meta):
            remedy = "" if name in program.constants else ", or leave the weights out and supply them later"
            raise ValueError(f"{name!r} is a meta or fake tensor. Export the model with its values{remedy}")


def save(program: ExportedProgram, path: Path) -> None:
    """Leaves out the example inputs, which PyTorch would pickle and nothing reads."""
    for spec in (program.call_spec.in_spec, program.call_spec.out_spec):
        _name_named_tuples(spec)
    bare = copy.copy(program)
    bare.example_inputs = None
    with path.open("wb") as file:
        torch.export.save(bare, file)


def schemas_of(operator: Any) -> list[str]:
    """Of an overload, of all those of an operator, of a torch.library.custom_op, or of a name for one."""
    if isinstance(operator, str):
        try:
            operator = functools.reduce(getattr, operator.replace("::", ".").split("."), torch.ops)
        except AttributeError:
            raise ValueError(f"PyTorch knows no operator {operator!r}") from None
    operator = getattr(operator, "_opoverload", operator)
    if isinstance(operator, OpOverloadPacket):
        return [str(getattr(operator, name)._schema) for name in operator.overloads()]
    if not isinstance(operator, OpOverload):
        raise TypeError(f"operators lists custom operators or their names, not {operator!r}")
    return [str(operator._schema)]


def _updates_statistics(node: torch.fx.Node) -> bool:
    """Both norms take the running mean fourth, and whether they train sixth."""
    norms = torch.ops.aten.batch_norm.default, torch.ops.aten.instance_norm.default
    return node.target in norms and node.args[3] is not None and bool(node.args[5])


def _updates_statistics_in_flow(module: torch.fx.GraphModule, inside: bool = False) -> bool:
    """Whether a branch or a loop does, which PyTorch's decomposition would silently drop."""
    for node in module.graph.find_nodes(op="get_attr"):
        flows = any(str(user.target) in ("cond", "while_loop", "scan", "map_impl") for user in node.users)
        part = getattr(module, str(node.target), None)
        if isinstance(part, torch.fx.GraphModule) and _updates_statistics_in_flow(part, inside or flows):
            return True
    return inside and any(map(_updates_statistics, module.graph.nodes))


def ever_simpler(program: ExportedProgram) -> Iterator[ExportedProgram]:
    """The program as it is, then with the operators that Braze lacks decomposed, then with all that can be.

    Tensor subclasses are saved as pickles, so a program with such weights starts at the second, which takes
    them apart.
    """
    if not any(map(is_wrapper, [*program.state_dict.values(), *program.constants.values()])):
        yield program
    if _updates_statistics_in_flow(program.graph_module):
        raise ValueError("PyTorch cannot decompose a branch or a loop that updates running statistics")
    table = torch.export.default_decompositions()
    for operator in list(table.keys()):
        if _native.operator_is_native(str(operator)):
            del table[operator]
    yield program.run_decompositions(table)
    yield program.run_decompositions()


def _size_hint(size: int | torch.SymInt) -> Any:
    """What makes torch.export leave a size as free as it was, within the same bounds."""
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return Dim.STATIC
    shape_env: Any = size.node.shape_env
    bounds = shape_env.bound_sympy(size.node.expr)
    return Dim.AUTO(
        min=max(int(bounds.lower), 0) if bounds.lower.is_Integer else None,
        max=int(bounds.upper) if bounds.upper.is_Integer else None,
    )


def _examples(sizes: Sequence[Any]) -> list[Any]:
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]


def export_again(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    """The program behind what ExportedProgram.module() returned, with the sizes that were dynamic in it."""
    leaves, spec = pytree.tree_flatten((tuple(args), kwargs))
    graph = getattr(module, "graph", None)
    nodes = graph.find_nodes(op="placeholder") if isinstance(graph, torch.fx.Graph) else []
    shapes = torch.export.ShapesCollection()
    for index, (leaf, node) in enumerate(zip(leaves, nodes, strict=False)):
        example = node.meta.get("val")
        if isinstance(leaf, torch.Tensor) and isinstance(example, torch.Tensor):
            # As at the first export: a size of 1 would become fixed, and sizes are declared by identity.
            leaves[index] = leaf = leaf.new_empty_strided(
                _examples(example.shape), _examples(example.stride())
            )
            shapes[leaf] = dict(enumerate(map(_size_hint, example.shape)))
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    return torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)


def gpu_of(program: ExportedProgram) -> torch.device | None:
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    return next((x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda), None)


def unknown_inductor_options(options: list[str]) -> list[str]:
    from torch._inductor import config

    return [name for name in options if name not in config._config]  # type: ignore[attr-defined]
