"""A package beside AOTInductor's, in one run.

    python packages.py [WORKLOAD]

  compile   with empty caches: the whole `braze compile` process, and AOTInductor's one call alone
  start     from the start of a process to its first answer, with the package in the page cache
  memory    that process's largest resident size, and that over the weights
  steady    the median call afterwards
  error     the relative distance from eager's result

Then the time of one call of the `mlp` workload from Python, beside ONNX Runtime if that is installed.
This process stays small, since a child's peak memory starts from its parent's.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from measure import TURNS, median_seconds

STARTS = 3
FROM_NUMPY = """
import braze, numpy
numpy.save("braze.load.npy", braze.load("model.brz")(numpy.load("input.npy")))
"""
FROM_AOTINDUCTOR = """
import numpy, torch, torch._inductor
model = torch._inductor.aoti_load_package("aoti.pt2")
numpy.save("AOTInductor.npy", model(torch.from_numpy(numpy.load("input.npy"))).numpy())
"""


def export(name):
    import torch

    import workloads

    model, inputs = workloads.build(name)
    return torch.export.export(model.requires_grad_(False), inputs), model, inputs


def take_turns(steps):
    turns = [{name: median_seconds(step, "cpu") for name, step in steps.items()} for _ in range(TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in steps}


def prepare(name):
    import numpy
    import torch
    import torch._inductor

    program, model, (x,) = export(name)
    torch.export.save(program, "model.pt2")
    numpy.save("input.npy", x.numpy())
    numpy.save("eager.npy", model(x).numpy())
    start = time.perf_counter()
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(program, package_path="aoti.pt2")
    return {"compile": time.perf_counter() - start, "weights": sum(p.nbytes for p in model.parameters())}


def compare(_name):
    import numpy
    import torch
    import torch._inductor

    import braze

    x, eager = torch.from_numpy(numpy.load("input.npy")), numpy.load("eager.npy")
    ours, theirs = braze.load("model.brz"), torch._inductor.aoti_load_package("aoti.pt2")
    steady = take_turns({"braze.load": lambda: ours(x), "AOTInductor": lambda: theirs(x)})
    names = ("braze run", *steady)
    errors = {
        n: float(numpy.linalg.norm(numpy.load(f"{n}.npy") - eager) / numpy.linalg.norm(eager)) for n in names
    }
    return {"steady": steady, "errors": errors, "calls": small_calls()}


def small_calls():
    import torch

    import braze

    program, model, (x,) = export("mlp")
    ours, array = braze.load(braze.package(program, "mlp.brz")), x.numpy()
    steps = {"braze.load, NumPy": lambda: ours(array), "braze.load, PyTorch": lambda: ours(x)}
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        torch.onnx.export(model, (x,), "mlp.onnx", verbose=False)
        session = onnxruntime.InferenceSession("mlp.onnx")
        feed = {session.get_inputs()[0].name: array}
        steps["ONNX Runtime, NumPy"] = lambda: session.run(None, feed)
    return take_turns(steps | {"eager": lambda: model(x)})


STAGES = {"prepare": prepare, "compare": compare}


def in_child(stage, name):
    output = subprocess.check_output([sys.executable, __file__, name, "--stage", stage], text=True)
    return json.loads(output.splitlines()[-1])


def timed(*words):
    """The seconds and the peak bytes of a process."""
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(words[0], words, os.environ), 0)
    if status:
        sys.exit(f"{words[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def report(name, command):
    theirs = in_child("prepare", name)
    # Otherwise writing those files back would be timed too.
    os.sync()
    seconds, _ = timed(command, "compile", "model.pt2", "-o", "model.brz")
    print(f"{name}: {theirs['weights'] / 2**20:.0f} MiB of weights")
    print(f"compile  braze {seconds:.2f} s, AOTInductor {theirs['compile']:.1f} s", end=", ")
    print(f"{theirs['compile'] / seconds:.1f}x sooner", flush=True)
    os.sync()
    for label, words in {
        "braze run": (command, "run", "model.brz", "input.npy", "-o", "braze run.npy"),
        "braze.load": (sys.executable, "-c", FROM_NUMPY),
        "AOTInductor": (sys.executable, "-c", FROM_AOTINDUCTOR),
    }.items():
        seconds, peak = map(statistics.median, zip(*(timed(*words) for _ in range(STARTS)), strict=True))
        ratio = peak / theirs["weights"]
        print(
            f"start    {label:20} {seconds:6.2f} s  memory {peak / 2**20:5.0f} MiB, {ratio:.2f}x", flush=True
        )
    results = in_child("compare", name)
    for label, seconds in results["steady"].items():
        print(f"steady   {label:20} {seconds * 1e3:6.1f} ms")
    for label, error in results["errors"].items():
        print(f"error    {label:20} {error:.1e}")
    for label, seconds in results["calls"].items():
        print(f"mlp call {label:20} {seconds * 1e6:6.1f} us")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", nargs="?", default="bert", help="one that takes one tensor")
    parser.add_argument(
        "--command", default=Path(sysconfig.get_path("scripts"), "braze"), help="where braze is"
    )
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        print(json.dumps(STAGES[args.stage](args.workload)))
        return
    command = os.path.abspath(shutil.which(args.command) or sys.exit(f"{args.command} is not there"))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(BRAZE_CACHE_DIR=f"{folder}/braze", TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor")
        report(args.workload, command)


if __name__ == "__main__":
    main()
