"""Several processes, which share one compile cache and talk over loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import default_device

WORKER = Path(__file__).with_name("distributed_worker.py")
EXAMPLE = Path(__file__).parents[1] / "examples" / "finetune.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@pytest.mark.slow
def test_collectives_ddp_and_fsdp(tmp_path):
    """Two Gloo ranks, or one NCCL rank."""
    device = default_device().type
    ranks = 2 if device == "cpu" else 1
    environment = os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen(
            [sys.executable, WORKER, tmp_path / "store", str(rank), str(ranks), device], env=environment
        )
        for rank in range(ranks)
    ]
    try:
        assert [worker.wait(timeout=600) for worker in workers] == [0] * ranks
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.checkpoints
@pytest.mark.parametrize("parallel", [None, "ddp", "fsdp"])
def test_fine_tuning_tracks_eager(parallel):
    launcher = (
        ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"] if parallel else []
    )
    command = [sys.executable, *launcher, EXAMPLE, *(["--parallel", parallel] if parallel else [])]
    output = subprocess.check_output(command, env=os.environ | LOOPBACK, text=True)
    print(output)
    losses = [float(line.split()[-1]) for line in output.splitlines() if line.startswith("step")]
    assert losses[-1] < losses[0] / 2
    assert float(output.split()[-1]) < 1e-3
