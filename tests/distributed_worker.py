"""One rank of tests/test_distributed.py: python distributed_worker.py STORE RANK RANKS DEVICE."""

import copy
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import braze
from braze import _host, _program
from support import assert_close, compile_whole

STRICT = {"backend": "braze", "options": {"fallback": False}}


def collectives_wait_last(rank, ranks, device):
    world = dist.group.WORLD

    def fn(x, y):
        total = collectives.all_reduce(x * 2, "sum", world).sin()
        gathered = collectives.all_gather_tensor(y, 0, world) + 1
        share = collectives.reduce_scatter_tensor(x.repeat(ranks, 1), "sum", 0, world) * 3
        y.add_(x)
        return total, gathered, share, x @ y.T

    calls, call = [], _host.Host.call

    def noting_call(host, number, *rest):
        calls.append(host._origins.calls[number][0].split(".")[1])
        return call(host, number, *rest)

    x, y = (torch.randn(4, 8, device=device) + rank for _ in range(2))
    twin = y.clone()
    _host.Host.call = noting_call
    assert_close((compile_whole(fn)(x, y), y), (fn(x, twin), twin))
    _host.Host.call = call
    assert calls == ["all_reduce", "all_gather_into_tensor", "reduce_scatter_tensor", *["wait_tensor"] * 3]


class Block(nn.Linear):
    def forward(self, x):
        return nn.functional.gelu(super().forward(x))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block(512, 512) for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def network(device):
    torch.manual_seed(0)
    return Network().to(device)


def assert_tracks_one_process(fn, twin, rank, ranks, device):
    """Each rank takes its share of a batch that the twin takes whole."""
    optimizers = [torch.optim.SGD(model.parameters(), lr=1) for model in (fn, twin)]
    for batch in torch.randn(3, ranks, 5, 512, generator=torch.Generator().manual_seed(1)).to(device):
        for model, optimizer, x in zip((fn, twin), optimizers, (batch[rank], batch), strict=True):
            optimizer.zero_grad()
            (model(x) - 1).square().mean().backward()
            optimizer.step()
    whole = [x.full_tensor() if hasattr(x, "full_tensor") else x for x in fn.parameters()]
    assert_close(whole, list(twin.parameters()), 1e-5)


def buckets_overlap_backward(rank, ranks, device):
    events = []

    def note_runs(function, _module, _arguments, _options, record):
        def run(args):
            events.append("forward" if record.is_forward else "backward")
            return function(args)

        return run

    def note_bucket(group, bucket):
        events.append("bucket")
        return allreduce_hook(group, bucket)

    model = network(device)
    twin, parallel = copy.deepcopy(model), DistributedDataParallel(model, bucket_cap_mb=1)
    parallel.register_comm_hook(None, note_bucket)
    _program.inspectors.append(note_runs)
    assert_tracks_one_process(torch.compile(parallel, **STRICT), twin, rank, ranks, device)
    _program.inspectors.clear()
    last_step = events[len(events) - events[::-1].index("forward") :]
    assert "backward" in last_step[last_step.index("bucket") :], last_step


def sharded_blocks(rank, ranks, device):
    model, mesh = network(device), init_device_mesh(device, (ranks,))
    twin, earlier = copy.deepcopy(model), len(braze.metrics())
    for block in model.blocks:
        block.compile(**STRICT)
        fully_shard(block, mesh=mesh)
    assert_tracks_one_process(fully_shard(model, mesh=mesh), twin, rank, ranks, device)
    assert any(not graph.is_forward for graph in braze.metrics()[earlier:])


def tensor_parallel(_rank, ranks, device):
    """Its parameters reach the backend as DTensors."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)).to(device)
    twin, x = copy.deepcopy(model), torch.randn(5, 8).to(device)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    parallelize_module(model, init_device_mesh(device, (ranks,)), plan)
    for fn in (torch.compile(model, **STRICT), twin):
        fn(x).square().mean().backward()
    assert_close([p.grad.full_tensor() for p in model.parameters()], [p.grad for p in twin.parameters()])
    with torch.no_grad():
        assert_close(torch.compile(model, backend="braze", options={"freeze": True})(x) + 0, twin(x))


def main(store, rank, ranks, device):
    dist.init_process_group(
        "gloo" if device == "cpu" else "nccl", f"file://{store}", rank=rank, world_size=ranks
    )
    for scenario in (collectives_wait_last, buckets_overlap_backward, sharded_blocks, tensor_parallel):
        torch.compiler.reset()
        scenario(rank, ranks, device)
    assert not any(graph.fallback_ops for graph in braze.metrics())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
