"""Finds the writes in Dynamo's graph that AOTAutograd gets wrong, and mends those that it can."""

import math

import torch
from torch.fx import GraphModule, Node

from braze import _layout, _torch
from braze._dynamo_nodes import all_nodes, called_name, examples, fake_of, memory_order

_WRITERS = {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor"}


# Their functional twins give a contiguous result, which AOTAutograd puts in the tensor's place as it is.
_LOSES_STRIDES = {
    *("addbmm_", "addmm_", "addr_", "baddbmm_", "cumprod_", "cumsum_", "masked_fill_", "masked_scatter_"),
    *("index_add_", "index_copy_", "index_fill_", "index_reduce_", "renorm_", "tril_", "triu_"),
    *("put_", "scatter_", "scatter_add_", "scatter_reduce_"),
}


def keep_written_strides(module: GraphModule) -> None:
    """Has those methods work on a copy, which is then copied back."""
    for part in _torch.graph_modules(module):
        graph = part.graph
        for node in [x for x in graph.nodes if x.op == "call_method" and x.target in _LOSES_STRIDES]:
            tensor, fake = node.args[0], fake_of(node.args[0])
            if not _layout.is_plain(fake) or memory_order(fake) == sorted(memory_order(fake)):
                continue
            with graph.inserting_before(node):
                copy = graph.call_method("clone", (tensor,))
                changed = graph.call_method(node.target, (copy, *node.args[1:]), node.kwargs)
            changed.meta = node.meta
            node.target, node.args, node.kwargs = "copy_", (tensor, changed), {}
            part.recompile()


def _views(node: Node) -> list[Node]:
    """The node, and whatever is made from it and shares its storage."""
    storage, found = _torch.storage_identity(fake_of(node)), [node]
    for view in found:
        for user in view.users:
            fakes = fake_of(user) if isinstance(fake_of(user), list | tuple) else [fake_of(user)]
            shares = any(_layout.is_strided(x) and _torch.storage_identity(x) == storage for x in fakes)
            if shares and user not in found:
                found.append(user)
    return found


def _is_written(view: Node) -> bool:
    for user in view.users:
        name = called_name(user).partition(".")[0]
        in_place = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
        if user.kwargs.get("out") is view or (
            (in_place or user.kwargs.get("inplace")) and view in user.args[:1]
        ):
            return True
    return False


def _fills_storage(x: torch.Tensor) -> bool:
    sizes, strides = examples(x.shape), examples(x.stride())
    span = 1 + sum((n - 1) * stride for n, stride in zip(sizes, strides, strict=True))
    return examples([x.storage_offset()]) == [0] and span == math.prod(sizes)


def misread_write(module: GraphModule) -> str | None:
    """A write that AOTAutograd would turn into functional operators with another meaning, if there is one."""
    nodes = [x for x in all_nodes(module) if _layout.is_strided(fake_of(x))]
    for node in nodes:
        # It zeroes whatever lies between the windows.
        if called_name(node) == "unfold" and any(map(_is_written, _views(node))):
            return "a write through unfold"
    if any(called_name(node) == "as_strided" for node in nodes):
        for views in (_views(x) for x in nodes if x.op == "placeholder" and not _fills_storage(fake_of(x))):
            # The new value does not lie where the input does.
            if any(called_name(x) == "as_strided" for x in views) and any(map(_is_written, views)):
                return "as_strided of a changed input"
    return None
