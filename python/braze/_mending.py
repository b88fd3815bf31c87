"""Mends the calls in Dynamo's graph that tracing would turn into something other than eager does."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _layout, _torch

# ---- strides ----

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


def _examples(numbers: Sequence[Any]) -> list[int]:
    """Comparing the symbols themselves would add guards."""
    values = [n if isinstance(n, int) else _torch.example_value(n) for n in numbers]
    return [2 if n is None else n for n in values]


def _miniature(x: torch.Tensor) -> _Miniature:
    strides = _examples(x.stride())
    ranks = sorted({0, *strides})
    return tuple(min(n, 2) for n in _examples(x.shape)), tuple(2 ** ranks.index(s) // 2 for s in strides)


def _order(x: torch.Tensor) -> list[int]:
    """The dimensions whose strides matter, outermost first."""
    sizes, strides = _examples(x.shape), _examples(x.stride())
    return sorted((d for d, n in enumerate(sizes) if n > 1), key=lambda d: -strides[d])


@functools.lru_cache(maxsize=256)
def _eager_order(rule: str, *operands: _Miniature) -> list[int]:
    with _torch.real_tensors():
        tensors = [torch.empty_strided(*x, dtype=torch.float32, device="cpu") for x in operands]
        return _order(_RULES[rule](*tensors))


def with_eager_strides(result: torch.Tensor, rule: str, *operands: torch.Tensor) -> torch.Tensor:
    """Runs while the graph is traced, so it sees what earlier calls of it have changed."""
    found = _order(result)
    wanted = sorted(found) if rule == "contiguous" else _eager_order(rule, *map(_miniature, operands))
    wanted = [d for d in wanted if d in found]
    if wanted == found or len(wanted) != len(found):
        return result
    rest = iter(wanted)
    order = [next(rest) if d in found else d for d in range(result.dim())]
    if order == sorted(order):
        return result.contiguous()
    return result.permute(order).contiguous().permute([order.index(d) for d in range(result.dim())])


def _fake(argument: object) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else None


def _name(node: Node) -> str:
    is_call = node.op in ("call_function", "call_method")
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default") if is_call else ""


def _stride_rule(node: Node) -> str | None:
    name, result = _name(node), _fake(node)
    if name not in _RULE_BY_NAME or not node.args or not _layout.is_plain(result, _layout.CPU):
        return None
    is_traced_well = (
        result.dim() < 2
        or (name == "pow" and _layout.is_strided(_fake(node.args[0])))
        or (name in ("div", "divide") and node.kwargs.get("rounding_mode") != "floor")
        or node.kwargs.get("inplace")
        or "out" in node.kwargs
    )
    return None if is_traced_well else _RULE_BY_NAME[name]


def _mend_strides(module: GraphModule) -> bool:
    mended = False
    for node in list(module.graph.nodes):
        rule = _stride_rule(node)
        operands = [x for x in node.args[:2] if rule and _layout.is_plain(_fake(x))]
        orders = [_order(_fake(x)) for x in operands]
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


# ---- writes that AOTAutograd gets wrong ----

_WRITERS = {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor"}


# Their functional twins give a contiguous result, which AOTAutograd puts in the tensor's place as it is.
_LOSES_STRIDES = {
    *(
        "addbmm_",
        "addmm_",
        "addr_",
        "baddbmm_",
        "cumprod_",
        "cumsum_",
        "masked_fill_",
        "masked_scatter_",
        "put_",
    ),
    *("index_add_", "index_copy_", "index_fill_", "index_reduce_", "renorm_", "tril_", "triu_"),
    *("scatter_", "scatter_add_", "scatter_reduce_"),
}


def keep_written_strides(module: GraphModule) -> None:
    """Has those methods work on a copy, which is then copied back."""
    for part in _torch.graph_modules(module):
        graph = part.graph
        fakes = map(_fake, graph.find_nodes(op="placeholder"))
        inputs = {_torch.storage_identity(x) for x in fakes if _layout.is_strided(x)}
        for node in [x for x in graph.nodes if x.op == "call_method" and x.target in _LOSES_STRIDES]:
            tensor, fake = node.args[0], _fake(node.args[0])
            if not _layout.is_plain(fake) or _order(fake) == sorted(_order(fake)):
                continue
            # A scatter into an input, such as a cache, has to touch no more than it changes.
            if _torch.storage_identity(fake) in inputs and _name(node).startswith(("index_", "scatter_")):
                continue
            with graph.inserting_before(node):
                copy = graph.call_method("clone", (tensor,))
                changed = graph.call_method(node.target, (copy, *node.args[1:]), node.kwargs)
            changed.meta = node.meta
            node.target, node.args, node.kwargs = "copy_", (tensor, changed), {}
            part.recompile()


def _views(node: Node) -> list[Node]:
    """The node, and whatever is made from it and shares its storage."""
    storage, found = _torch.storage_identity(_fake(node)), [node]
    for view in found:
        for user in view.users:
            fakes = _fake(user) if isinstance(_fake(user), list | tuple) else [_fake(user)]
            shares = any(_layout.is_strided(x) and _torch.storage_identity(x) == storage for x in fakes)
            if shares and user not in found:
                found.append(user)
    return found


def _is_written(view: Node) -> bool:
    for user in view.users:
        name = _name(user).partition(".")[0]
        in_place = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
        if user.kwargs.get("out") is view or (
            (in_place or user.kwargs.get("inplace")) and view in user.args[:1]
        ):
            return True
    return False


def _fills_storage(x: torch.Tensor) -> bool:
    sizes, strides = _examples(x.shape), _examples(x.stride())
    span = 1 + sum((n - 1) * stride for n, stride in zip(sizes, strides, strict=True))
    return _examples([x.storage_offset()]) == [0] and span == math.prod(sizes)


def misread_write(module: GraphModule) -> str | None:
    """A write that AOTAutograd would turn into functional operators with another meaning, if there is one."""
    nodes = [
        x for part in _torch.graph_modules(module) for x in part.graph.nodes if _layout.is_strided(_fake(x))
    ]
    for node in nodes:
        # It zeroes whatever lies between the windows.
        if _name(node) == "unfold" and any(map(_is_written, _views(node))):
            return "a write through unfold"
    if any(_name(node) == "as_strided" for node in nodes):
        for views in (_views(x) for x in nodes if x.op == "placeholder" and not _fills_storage(_fake(x))):
            # The new value does not lie where the input does.
            if any(_name(x) == "as_strided" for x in views) and any(map(_is_written, views)):
                return "as_strided of a changed input"
    return None
