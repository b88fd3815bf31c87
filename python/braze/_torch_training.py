"""The private names of PyTorch that splitting a joint graph takes."""

import contextlib
import operator
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.utils import counters
from torch._functorch import config
from torch._functorch import partitioners as _partitioners
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten
# Which of its names it defines and which it imports differs between releases.
partitioners: Any = _partitioners
_QUANTIZATION = "activation_quantization_aten_pass"
# Takes the place of PyTorch's own mark, which would have it save the generator's state.
_REPEATABLE = "braze_recompute"


def finer_decompositions() -> dict[Any, Any]:
    """For training, where their statistics are worth saving apart from their results."""
    return get_decompositions([aten._log_softmax.default, aten._native_batch_norm_legit_functional.default])


def inductor_quantization() -> Mapping[str, Any] | None:
    return inductor_config.post_grad_fusion_options.get(_QUANTIZATION)


@contextlib.contextmanager
def _quantizing_in_pytorch(options: Mapping[str, Any] | None) -> Iterator[None]:
    passes = {key: x for key, x in inductor_config.post_grad_fusion_options.items() if key != _QUANTIZATION}
    with inductor_config.patch(
        post_grad_fusion_options=passes | ({_QUANTIZATION: options} if options else {})
    ):
        yield


def count_quantization() -> None:
    for direction in ("fwd", "bwd"):
        counters["inductor"][f"activation_quantization_{direction}_aten_pass"] += 1


def dense_gradients() -> contextlib.AbstractContextManager[Any]:
    return config.patch(guess_tangent_strides_as_outputs=False)  # type: ignore[no-any-return]


def keep_saved_tensors() -> None:
    """Braze overwrites none, so a backward graph can run again whichever way it first ran."""
    metadata = TracingContext.get().fw_metadata
    if metadata is not None and metadata.bw_donated_idxs:
        metadata.bw_donated_idxs = []


def begins_backward(node: Node) -> bool:
    return bool(partitioners._is_tangent(node) or partitioners._must_be_in_backward(node))


def is_backward(node: Node) -> bool:
    return bool(node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward"))


def is_random(node: Node) -> bool:
    if not isinstance(node.target, OpOverload) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    return "dropout_p" not in names or bool(arguments.get("dropout_p", 0) != 0)


def must_recompute(node: Node) -> bool:
    if node.target is operator.getitem:
        return must_recompute(node.all_input_nodes[0])
    has_effects = any(word in str(node.target) for word in ("with_effects", "_rng_"))
    return not has_effects and (_REPEATABLE in node.meta or bool(partitioners.must_recompute(node)))


def mark_repeatable(node: Node) -> None:
    node.meta.pop("recompute", None)
    node.meta[_REPEATABLE] = True


def must_save(node: Node) -> bool:
    """Also true of what one checkpointed region hands to the next, or to a backward hook."""
    if node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE:
        return True
    if not must_recompute(node):
        return False
    inside = [user.meta.get("ac_graph_id", -1) for user in node.users if must_recompute(user)]
    if node.meta.get("has_backward_hook") and not inside:
        return True
    return bool(max(inside, default=-1) > node.meta.get("ac_graph_id", sys.maxsize))


def _restore_types(module: GraphModule, draws: Sequence[Node]) -> None:
    """PyTorch leaves them out when it wraps random calls to replay the generator."""
    wrappers = [
        x for x in module.graph.nodes if str(x.target).endswith(("and_save_rng_state", "with_rng_state"))
    ]
    for wrapper, draw in zip(wrappers, draws, strict=True):
        if "and_save" in str(wrapper.target):
            wrapper.meta["val"] = tuple(
                x.meta["val"] for x in sorted(wrapper.users, key=lambda x: str(x.args[1]))
            )
        else:
            wrapper.meta["val"] = draw.meta["val"]


@dataclass
class Joint:
    """Both passes as one graph, and what AOTAutograd tells a partitioner about it."""

    module: GraphModule
    inputs: Any
    forward_outputs: int
    static_positions: Collection[int]

    def needs_pytorch(self) -> bool:
        """For a memory budget, offloading, streams, and inputs that are neither tensors nor numbers."""
        known = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | int | float | None
        if config.activation_memory_budget != 1 or getattr(config, "enable_activation_offloading", False):
            return True
        return config.functionalize_rng_ops or any(
            "control_deps" in str(node.target)
            or any("memory_budget" in str(key) for key in (*node.meta, *node.meta.get("custom", ())))
            or (node.op == "placeholder" and not isinstance(node.meta.get("val"), known))
            for node in self.module.graph.nodes
        )

    def _primals(self) -> list[Node]:
        return list(filter(partitioners._is_primal, self.module.graph.find_nodes(op="placeholder")))

    def static_inputs(self) -> set[Node]:
        primals = self._primals()
        return {primals[position] for position in self.static_positions if position < len(primals)}

    def overwritten_inputs(self) -> set[Node]:
        writes = self.module.graph.find_nodes(op="call_function", target=aten.copy_.default)
        # AOTAutograd writes these after the forward graph has returned.
        results = self.module.graph.output_node().meta.get("desc", ())
        changed = [x.mutated_input for x in results if isinstance(x, InputMutationAOTOutput)]
        later = (
            x
            for x in self._primals()
            if x.meta.get("aot_runtime_epilogue_input_mutation") or x.meta.get("desc") in changed
        )
        return {*later, *(write.all_input_nodes[0] for write in writes if not begins_backward(write))}

    def gradients(self) -> list[Node]:
        outputs = partitioners._extract_fwd_bwd_outputs(self.module, num_fwd_outputs=self.forward_outputs)[1]
        return [output for output in outputs if isinstance(output, Node)]

    def prepare(self) -> None:
        self.module.graph.eliminate_dead_code()
        partitioners.force_save_bw_mutation_src(self.module)

    def split_in_pytorch(self, quantization: Mapping[str, Any] | None) -> tuple[GraphModule, GraphModule]:
        with _quantizing_in_pytorch(quantization):
            forward, backward = partitioners.min_cut_rematerialization_partition(
                self.module,
                self.inputs,
                num_fwd_outputs=self.forward_outputs,
                static_lifetime_input_indices=list(self.static_positions),
            )
        return forward, backward

    def split(self, saved: Sequence[Node]) -> tuple[GraphModule, GraphModule]:
        numbers = [node for node in saved if partitioners.is_sym_node(node)]
        tensors = [node for node in saved if not partitioners.is_sym_node(node)]
        with _quantizing_in_pytorch(None):
            forward, backward = partitioners._extract_fwd_bwd_modules(
                self.module, tensors, saved_sym_nodes=numbers, num_fwd_outputs=self.forward_outputs
            )
        return forward, backward

    def finish(self, forward: GraphModule, backward: GraphModule) -> tuple[GraphModule, GraphModule]:
        """Puts each recomputation just before its first use, and lets it draw the same random numbers."""
        backward = partitioners.reordering_to_mimic_autograd_engine(backward)
        draws = [
            node for node in backward.graph.nodes if is_random(node) and partitioners.must_recompute(node)
        ]
        if draws:
            numbers = sum(map(partitioners.is_sym_node, backward.graph.find_nodes(op="placeholder")))
            for node in self.module.graph.nodes:
                if not is_random(node):
                    node.meta.pop("recompute", None)
            with config.patch(graphsafe_rng_functionalization=False):
                forward, backward = partitioners.functionalize_rng_ops(
                    self.module, forward, backward, numbers
                )
            _restore_types(forward, draws)
            _restore_types(backward, draws)
        forward.recompile()
        return forward, backward
