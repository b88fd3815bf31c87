"""Mends the calls in Dynamo's graph whose results PyTorch traces with other strides than eager gives."""

import contextlib
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _layout, _torch, _torch_training
from braze._dynamo_nodes import called_name, examples, fake_of, memory_order

# PyTorch's meta functions lay out some results unlike its CPU kernels do, unless the operands are contiguous.
# Each rule but "contiguous" and "indexed" is a small computation whose result lies as theirs do.
_RULES: dict[str, Callable[..., torch.Tensor]] = {
    "preserved": lambda x, *_: x.clone(),
    "memory format": lambda x, *_: torch.cat([x, x]),
    "elementwise": lambda x, *others: x + (others[0] if others else 1),
}
_RULE_BY_NAME = {
    **dict.fromkeys(("cross_entropy", "log_sigmoid", "nll_loss", "one_hot", "pow", "rrelu"), "contiguous"),
    **dict.fromkeys(("index_fill",), "preserved"),
    **dict.fromkeys(("batch_norm", "channel_shuffle", "native_batch_norm", "roll"), "memory format"),
    **dict.fromkeys(("copysign", "div", "divide", "floor_divide", "floordiv"), "elementwise"),
    **dict.fromkeys(("special_xlog1py", "special_xlogy", "xlogy"), "elementwise"),
}


def _miniature(x: torch.Tensor, element: float = 0.0) -> torch.Tensor:
    """A real tensor with sizes of at most 2, and with its strides in the same order."""
    ranks = sorted({0, *examples(x.stride())})
    strides = [2 ** ranks.index(s) // 2 for s in examples(x.stride())]
    memory = torch.full([sum(strides) + 1], element, device="cpu")
    return memory.as_strided([min(n, 2) for n in examples(x.shape)], strides)


def _is_mask(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in (torch.bool, torch.uint8)


def _miniature_index(index: Any) -> Any:
    if isinstance(index, torch.Tensor):
        return _miniature(index, True if _is_mask(index) else 0)
    if isinstance(index, list | tuple):
        return [_miniature_index(part) for part in index[:2]]
    if isinstance(index, bool):
        return True
    return slice(None) if isinstance(index, slice) else 0 if isinstance(index, int | torch.SymInt) else index


def _indexed_order(x: torch.Tensor, key: Any) -> list[int]:
    # PyTorch still reads a list of anything but numbers as a tuple.
    is_old_tuple = isinstance(key, list) and not all(isinstance(index, int | torch.SymInt) for index in key)
    indices, slices = key if is_old_tuple or isinstance(key, tuple) else (key,), []
    for index in indices:
        if isinstance(index, slice | EllipsisType):
            slices.append(index)
        elif not isinstance(index, bool | None):
            slices += [slice(None)] * (index.dim() if _is_mask(index) else 1)
    # It matters which of the slices leave one element.
    sliced = x[tuple(slices)]
    with _torch.real_tensors():
        return memory_order(_miniature(sliced)[tuple(map(_miniature_index, indices))])


def _eager_order(rule: str, *operands: Any) -> list[int]:
    if rule == "indexed":
        return _indexed_order(*operands)
    with _torch.real_tensors():
        return memory_order(_RULES[rule](*map(_miniature, operands)))


def with_eager_strides(result: torch.Tensor, rule: str, *operands: Any) -> torch.Tensor:
    """Runs while the graph is traced, so it sees what earlier calls of it have changed."""
    found = memory_order(result)
    wanted = sorted(found) if rule == "contiguous" else _eager_order(rule, *operands)
    wanted = [d for d in wanted if d in found]
    if wanted == found or len(wanted) != len(found):
        return result
    rest = iter(wanted)
    order = [next(rest) if d in found else d for d in range(result.dim())]
    if order == sorted(order):
        return result.contiguous()
    return result.permute(order).contiguous().permute([order.index(d) for d in range(result.dim())])


def _stride_rule(node: Node) -> str | None:
    name, result = called_name(node), fake_of(node)
    if not node.args or not _layout.is_plain(result) or result.dim() < 2:
        return None
    if name == "getitem" and _layout.is_plain(source := fake_of(node.args[0])):
        is_view = _torch.storage_identity(source) == _torch.storage_identity(result)
        return None if is_view or 0 in examples(result.shape) else "indexed"
    is_traced_well = (
        not result.is_cpu
        or (name == "pow" and _layout.is_strided(fake_of(node.args[0])))
        or (name in ("div", "divide") and node.kwargs.get("rounding_mode") != "floor")
        or node.kwargs.get("inplace")
        or "out" in node.kwargs
    )
    return None if is_traced_well else _RULE_BY_NAME.get(name)


def _mend_strides(module: GraphModule) -> bool:
    mended = False
    for node in list(module.graph.nodes):
        rule = _stride_rule(node)
        if not rule:
            continue
        operands = [x for x in node.args[:2] if rule == "indexed" or _layout.is_plain(fake_of(x))]
        orders = [memory_order(x) for x in map(fake_of, node.all_input_nodes) if _layout.is_plain(x)]
        if not operands or not (mended or any(order != sorted(order) for order in orders)):
            continue
        with module.graph.inserting_after(node):
            result = module.graph.call_function(with_eager_strides, (node, rule, *operands))
        result.meta = {key: x for key, x in node.meta.items() if key != "unbacked_bindings"}
        for user in [user for user in node.users if user is not result]:
            user.replace_input_with(node, result)
        mended = True
    return mended


def mend_strides(module: GraphModule) -> None:
    for part in _torch.graph_modules(module):
        if _mend_strides(part):
            part.recompile()


def _may_overlap_itself(x: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(examples(x.stride()), examples(x.shape), strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def gradient_layouts(module: GraphModule) -> contextlib.AbstractContextManager[Any]:
    """AOTAutograd lays an output's gradient out like the output, which loses elements if that overlaps."""
    outputs = map(fake_of, _torch.graph_modules(module)[0].graph.output_node().all_input_nodes)
    if any(_layout.is_strided(x) and x.requires_grad and _may_overlap_itself(x) for x in outputs):
        return _torch_training.dense_gradients()
    return contextlib.nullcontext()
