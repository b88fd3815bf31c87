"""Keeps what tracing would lose of Dynamo's graph: attention as one operator, and assertions of equality."""

from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.functional import scaled_dot_product_attention

from braze._dynamo_nodes import fake_of
from braze._torch import expression, graph_modules

aten = torch.ops.aten


def _attend_with_dropout(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **keywords: Any,
) -> torch.Tensor:
    inputs = (query, key, value)
    is_usual = all(x.dim() == 4 and x.shape[0] == query.shape[0] and x.dtype == query.dtype for x in inputs)
    heads_fit = (
        is_usual
        and key.shape[1] == value.shape[1]
        and (key.shape[1] == query.shape[1] or keywords.get("enable_gqa"))
    )
    if (
        not (dropout_p and query.is_cpu and heads_fit)
        or torch.is_autocast_enabled("cpu")
        or (is_causal and attn_mask is not None)
    ):
        return scaled_dot_product_attention(*inputs, attn_mask, dropout_p, is_causal, **keywords)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, query.new_zeros(()), -torch.inf)
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    results = aten._scaled_dot_product_efficient_attention(
        query, key, value, attn_mask, True, dropout_p, is_causal, scale=keywords.get("scale")
    )
    return results[0].contiguous()  # type: ignore[no-any-return]


def _keep_dropout_attention_whole(module: GraphModule) -> None:
    """On the CPU PyTorch takes it apart and saves the scores. A GPU's operator traces on any device."""
    for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
        if node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"):
            with module.graph.inserting_before(node):
                whole = module.graph.call_function(_attend_with_dropout, node.args, node.kwargs)
            whole.meta = node.meta
            node.replace_all_uses_with(whole)
            module.graph.erase_node(node)
            module.recompile()


def _keep_masked_attention_whole(module: GraphModule) -> None:
    """On a GPU, PyTorch takes attention apart if its mask is broadcast along the keys, as BERT's is."""
    for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
        mask: Any = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        fake = fake_of(mask)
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


def _keep_equalities(module: GraphModule) -> None:
    """Tracing replaces an item that is asserted to equal a size, and so drops the assertion."""
    for node in module.graph.find_nodes(op="call_method", target="item"):
        number, symbols = node.meta.get("example_value"), node.meta.get("unbacked_bindings")
        if not symbols or not isinstance(number, torch.SymInt) or expression(number) in symbols:
            continue
        with module.graph.inserting_before(node.next):
            holds = module.graph.call_method("eq", (node.args[0], node))
            message = "a value that depends on data differs from another that it must equal"
            check = module.graph.call_function(aten._assert_async.msg, (holds, message))
        check.meta["stack_trace"] = node.meta.get("stack_trace")
        module.recompile()


def mend_calls(module: GraphModule, fallback: bool) -> None:
    for part in graph_modules(module):
        if not fallback:
            _keep_dropout_attention_whole(part)
        _keep_masked_attention_whole(part)
        _keep_equalities(part)
