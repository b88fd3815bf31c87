"""Steers AOTAutograd past its faults with inputs that share memory. See _torch.py about private names."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._functorch import config
from torch._functorch._aot_autograd import runtime_wrappers
from torch.fx import GraphModule

from braze import _layout, _torch
from braze._dynamo_nodes import all_nodes


def _can_merge(module: GraphModule, inputs: Sequence[Any]) -> bool:
    """Merging fails on symbolic sizes, and makes a foreach operator read all before it writes any."""
    return not any(isinstance(x, torch.SymInt) for x in inputs) and not any(
        "_foreach_" in str(node.target) for node in all_nodes(module)
    )


@contextlib.contextmanager
def careful_merging(module: GraphModule, inputs: Sequence[Any]) -> Iterator[None]:
    """AOTAutograd merges inputs that overlap a mutated one. Those left apart are checked on each call."""
    storages = [_torch.storage_identity(x) for x in inputs if _layout.is_plain(x)]
    with contextlib.ExitStack() as stack:
        if len(set(storages)) < len(storages):
            # It would take a returned view from the merged tensor, as if that were the input.
            stack.enter_context(config.patch(view_replay_for_aliased_outputs=False))
            if not _can_merge(module, inputs):
                names = vars(runtime_wrappers)
                stack.callback(names.update, compute_overlapping_inputs=names["compute_overlapping_inputs"])
                names["compute_overlapping_inputs"] = lambda *_: set()
        yield
