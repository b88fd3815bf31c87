"""Peak memory of eager and of Braze without `freeze`, each in a process of its own.

    python memory.py [WORKLOAD ...]

  peak       the process's largest resident size during steady calls
  kept       what the first call left behind: code, captured graphs, scratch memory
  transient  what a steady call takes on top of that, and gives back

Eager's process imports Dynamo too, as any program does that can choose to compile.
dynamo_only captures the graph and compiles nothing: it shows what any backend starts from.
"""

import argparse
import ctypes
import gc
import json
import re
import subprocess
import sys
from pathlib import Path

CALLS = 5
BACKENDS = {"dynamo_only": "eager", "braze": "braze"}


def status_mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def settle():
    """Hands free memory back to the kernel, restarts its count of the peak, and returns the resident size."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return status_mib("VmRSS")


def measure(name, engine):
    import torch
    import torch._dynamo

    import workloads

    model, inputs = workloads.build(name)
    before = settle()
    with torch.no_grad():
        fn = model if engine == "eager" else torch.compile(model, backend=BACKENDS[engine])
        fn(*inputs)
        resting = settle()
        for _ in range(CALLS):
            fn(*inputs)
    peak = status_mib("VmHWM")
    return {"peak": peak, "kept": resting - before, "transient": peak - resting}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        print(json.dumps(measure(args.workloads[0], args.serve)))
        return
    from workloads import INFERENCE

    for name in args.workloads or [builder.__name__ for builder in INFERENCE]:
        for engine in ("eager", "dynamo_only", "braze"):
            output = subprocess.check_output([sys.executable, __file__, name, "--serve", engine], text=True)
            row = json.loads(output.splitlines()[-1])
            print(
                f"{name:13} {engine:11}", *(f" {key} {mib:7.1f} MiB" for key, mib in row.items()), flush=True
            )


if __name__ == "__main__":
    main()
