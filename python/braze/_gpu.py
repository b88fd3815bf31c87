"""Runs a program on one of PyTorch's GPUs."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from braze import _native
from braze._graph import Graph
from braze._host import Host
from braze._sizes import Values
from braze._torch_cuda import shared_cuda
from braze._transfer import GraphTransfers

PlanRun = Callable[["_native.Plan", Host, list[Any], Values], list[Any]]


def target(device: torch.device) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


def plan_runner(graph: Graph, mutated: Collection[int]) -> PlanRun:
    """Takes the place of _native.plan_run. `mutated` counts inputs as C does."""
    cuda = shared_cuda()
    index, transfers = graph.device.index, GraphTransfers(graph) or None
    enter, leave, settings, plan_run = cuda.enter, cuda.leave, cuda.settings, _native.plan_run

    def run(plan: "_native.Plan", host: Host, inputs: list[Any], values: Values) -> list[Any]:
        previous = enter(index)
        try:
            if transfers is None:
                return plan_run(plan, host, inputs, values, settings(index))
            written = transfers.before(inputs, mutated)
            outputs = plan_run(plan, host, inputs, values, settings(index))
            transfers.after(outputs, written)
            return outputs
        finally:
            if previous != index:
                leave(previous)

    return run
