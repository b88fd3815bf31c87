"""Weights that do not fit, beside resident ones and diffusers' offloading.

    python offload.py gpu [--int8] [--engines braze,block_level,leaf_level]
    python offload.py cpu

`gpu` times one denoising step of a Flux transformer with over 4 GB of weights, for a 1024x1024 image.
Each engine compiles in a process of its own, side by side, and they are then timed one at a time.

  step      the median of several runs of 4 steps
  weights   device memory that is held between steps
  peak      the most that PyTorch's allocator has handed out during them
  streamed  what Braze copies on each step
  bound     the larger of the resident time, and the streamed bytes over the measured host-to-device rate
  error     the relative distance from the resident model's result, compiled by Braze or else in eager

`cpu` runs a package of 1 GiB in a process with no PyTorch, resident and under a budget of 128 MiB.
"""

import argparse
import functools
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import types

ENGINES = ("braze", "block_level", "leaf_level")
# The parts of the weights that Braze's budgets are. With the second, its peak is just below leaf level's.
SHARES, INT8_SHARES = (1 / 4, 1 / 18), (1 / 4, 0.16)
STEPS, RUNS, MIB = 4, 3, 1 << 20

PACKAGE = """
import sys, braze, torch
from torch import nn
torch.manual_seed(0)
blocks = [nn.Sequential(nn.Linear(2048, 2048), nn.LayerNorm(2048), nn.GELU()) for _ in range(64)]
shapes = ({0: torch.export.Dim("rows", max=512)},)
program = torch.export.export(nn.Sequential(*blocks).eval(), (torch.randn(64, 2048),), dynamic_shapes=shapes)
braze.package(program, sys.argv[1])
"""
CALL = """
import re, statistics, sys, timeit, braze, numpy
path, budget = sys.argv[1:]
start = timeit.default_timer()
model = braze.load(path, weight_budget=None if budget == "resident" else budget)
line = f"{budget:10} load {timeit.default_timer() - start:5.2f} s"
for rows in 1, 64:
    x = numpy.random.default_rng(0).standard_normal((rows, 2048), "float32")
    if budget == "resident":
        numpy.save(f"{path}.{rows}.npy", model(x))
    error = abs(model(x) - numpy.load(f"{path}.{rows}.npy")).max()
    seconds = statistics.median(timeit.repeat(lambda: model(x), number=1, repeat=5))
    line += f"   {rows} rows: {1e3 * seconds:4.0f} ms, largest difference {error:.0e}"
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"{line}   peak resident {peak / 1024:.0f} MiB")
"""


def on_cpu():
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.brz")
        subprocess.run([sys.executable, "-c", PACKAGE, path], check=True)
        print(f"package    {os.path.getsize(path) / MIB:.0f} MiB, in the page cache", flush=True)
        for budget in ("resident", "128MiB"):
            subprocess.run([sys.executable, "-c", CALL, path, budget], check=True)


def build(int8):
    """The int8 model is wider, so that it has over 4 GB too."""
    import diffusers
    import torch
    from torchao import quantization

    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        layers, single_layers, heads = (2, 6, 40) if int8 else (3, 9, 24)
        model = diffusers.FluxTransformer2DModel(
            num_layers=layers, num_single_layers=single_layers, num_attention_heads=heads
        )
        inputs = {
            "hidden_states": torch.randn(1, 4096, 64),
            "encoder_hidden_states": torch.randn(1, 512, 4096),
            "pooled_projections": torch.randn(1, 768),
            "timestep": torch.rand(1),
            "img_ids": torch.randint(64, (4096, 3)).bfloat16(),
            "txt_ids": torch.zeros(512, 3),
        }
    torch.set_default_dtype(torch.float32)
    if int8:
        quantization.quantize_(model, quantization.Int8WeightOnlyConfig(set_inductor_config=False))
    return model.eval().requires_grad_(False), inputs


def median_step(step):
    import torch

    times = []
    for _ in range(RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS)
    return statistics.median(times)


def report(name, step, expected, others):
    """Starts the engine's line. `others` is the device memory that is not the model's."""
    import torch

    error = float((step().float() - expected.float()).norm() / expected.float().norm())
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    seconds = median_step(step)
    weights, peak = torch.cuda.memory_allocated() - others, torch.cuda.max_memory_allocated() - others
    print(
        f"{name:24} step {1e3 * seconds:6.1f} ms   weights {weights / MIB:5.0f} MiB   "
        f"peak {peak / MIB:5.0f} MiB   error {error:.0e}",
        end="",
    )
    return seconds


def link_rate():
    import torch

    source = torch.empty(256 * MIB, dtype=torch.uint8, pin_memory=True)
    target = source.cuda()
    return source.nbytes / median_step(lambda: target.copy_(source, non_blocking=True))


def await_turn():
    import torch

    torch.cuda.empty_cache()
    print("ready", flush=True)
    sys.stdin.readline()


def time_braze(build_model, shares):
    import torch

    import braze
    from braze._torch_offload import usage

    def stepper(model):
        compiled = torch.compile(model, backend="braze", fullgraph=True)
        return lambda: compiled(**inputs).sample

    def offloaded(share):
        """The model, its step, and the device memory that it holds."""
        twin = braze.offload(build_model()[0], budget=int(share * total))
        step = stepper(twin)
        gc.collect()
        before = torch.cuda.memory_allocated()
        step()
        gc.collect()
        return twin, step, torch.cuda.memory_allocated() - before

    model, inputs = build_model()
    total = torch.cuda.memory_allocated() - sum(x.nbytes for x in inputs.values())
    expected = stepper(model)()
    twins = [offloaded(share) for share in shares]
    await_turn()
    rate = link_rate()
    print(f"host to device           {rate / 1e9:.1f} GB/s")
    resident = report("resident", stepper(model), expected, torch.cuda.memory_allocated() - total)
    print(flush=True)
    for share, (twin, step, held) in zip(shares, twins, strict=True):
        name = f"braze.offload {share * total / MIB:.0f} MiB"
        seconds = report(name, step, expected, torch.cuda.memory_allocated() - held)
        ring, _, streamed = usage(twin)
        ratio = seconds / max(resident, streamed / rate)
        print(
            f"   ring {ring / MIB:.0f} MiB   streamed {streamed / MIB:.0f} MiB   {ratio:.2f}x bound",
            flush=True,
        )
    print(f"graphs compiled          {len(braze.metrics())}")


def time_diffusers(build_model, level, int8):
    import torch
    import torch._inductor.config

    # One of its patterns sends int8 weights to a kernel for a few rows, and a step takes many seconds.
    torch._inductor.config.pattern_matcher = not int8
    model, inputs = build_model()
    expected = model(**inputs).sample
    model.cpu().enable_group_offload(
        torch.device("cuda"),
        offload_type=level,
        num_blocks_per_group=1,
        use_stream=True,
        non_blocking=True,
        record_stream=True,
    )
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    # diffusers swaps int8 weights, which PyTorch refuses once Dynamo's guards hold weak references to them.
    torch.utils.weakref = types.SimpleNamespace(getweakrefs=lambda _: [])
    # The first call rewires the hooks, so compiling it would be wasted.
    model(**inputs)
    # The hooks leave no graph larger than a block anyway, and Dynamo can fail on int8 weights between blocks.
    model.compile_repeated_blocks()
    for _ in range(2):
        model(**inputs)
    await_turn()
    others = expected.nbytes + sum(x.nbytes for x in inputs.values())
    report(f"{level} + Inductor", lambda: model(**inputs).sample, expected, others)
    print(flush=True)


def start(engine, int8):
    words = [sys.executable, __file__, "gpu", "--engine", engine, *["--int8"] * int8]
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def on_gpu(arguments):
    if not arguments.engine:
        children = [start(engine, arguments.int8) for engine in arguments.engines.split(",")]
        for child in [child for child in children if "ready\n" in child.stdout]:
            print(child.communicate("\n")[0], end="", flush=True)
        sys.exit(any(child.wait() for child in children))
    import torch

    build_model = functools.partial(build, arguments.int8)
    with torch.no_grad():
        if arguments.engine == "braze":
            time_braze(build_model, INT8_SHARES if arguments.int8 else SHARES)
        else:
            time_diffusers(build_model, arguments.engine, arguments.int8)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("device", choices=["gpu", "cpu"])
    parser.add_argument("--int8", action="store_true", help="quantize the weights with torchao")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--engine", choices=ENGINES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.device == "gpu":
        on_gpu(arguments)
    else:
        on_cpu()


if __name__ == "__main__":
    main()
