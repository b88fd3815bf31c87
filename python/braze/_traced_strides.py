"""Mends the calls in Dynamo's graph whose results PyTorch traces with other strides than eager gives."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _layout, _torch, _torch_training
from braze._dynamo_nodes import called_name, examples, fake_of, memory_order

# PyTorch's meta functions lay out some results unlike its CPU kernels do, unless the operands are contiguous.
# Each rule is a small computation whose result lies as theirs do.
_RULES: dict[str, Callable[..., torch.Tensor]] = {
    "contiguous": lambda x, *_: x.new_empty(x.shape),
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
# Sizes of at most 2, and strides in the same order as a tensor's.
_Miniature = tuple[tuple[int, ...], tuple[int, ...]]


def _miniature(x: torch.Tensor) -> _Miniature:
    strides = examples(x.stride())
    ranks = sorted({0, *strides})
    return tuple(min(n, 2) for n in examples(x.shape)), tuple(2 ** ranks.index(s) // 2 for s in strides)


@functools.lru_cache(maxsize=256)
def _eager_order(rule: str, *operands: _Miniature) -> list[int]:
    with _torch.real_tensors():
        tensors = [torch.empty_strided(*x, dtype=torch.float32, device="cpu") for x in operands]
        return memory_order(_RULES[rule](*tensors))


def with_eager_strides(result: torch.Tensor, rule: str, *operands: torch.Tensor) -> torch.Tensor:
    """Runs while the graph is traced, so it sees what earlier calls of it have changed."""
    found = memory_order(result)
    wanted = sorted(found) if rule == "contiguous" else _eager_order(rule, *map(_miniature, operands))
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
    if name not in _RULE_BY_NAME or not node.args or not _layout.is_plain(result, _layout.CPU):
        return None
    is_traced_well = (
        result.dim() < 2
        or (name == "pow" and _layout.is_strided(fake_of(node.args[0])))
        or (name in ("div", "divide") and node.kwargs.get("rounding_mode") != "floor")
        or node.kwargs.get("inplace")
        or "out" in node.kwargs
    )
    return None if is_traced_well else _RULE_BY_NAME[name]


def _mend_strides(module: GraphModule) -> bool:
    mended = False
    for node in list(module.graph.nodes):
        rule = _stride_rule(node)
        operands = [x for x in node.args[:2] if rule and _layout.is_plain(fake_of(x))]
        orders = [memory_order(fake_of(x)) for x in operands]
        if not operands or not (mended or any(order != sorted(order) for order in orders)):
            continue
        with module.graph.inserting_after(node):
            result = module.graph.call_function(with_eager_strides, (node, rule, *operands))
        result.meta = node.meta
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
    outputs = map(fake_of, module.graph.output_node().all_input_nodes)
    if any(_layout.is_strided(x) and x.requires_grad and _may_overlap_itself(x) for x in outputs):
        return _torch_training.dense_gradients()
    return contextlib.nullcontext()
