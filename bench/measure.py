"""Times workloads under several engines, side by side.

    python measure.py --engines eager,inductor,onnxruntime,braze [--device cuda] [WORKLOAD ...]

Each engine gets a process of its own with empty compile caches. They compile
one after another, then take turns at being timed, so that a machine whose
speed drifts treats them alike.

  first    the first call: capture plus compile
  steady   the median call afterwards (for `decoder`, per generated token)
  speed    the first engine's time over this one's, the median over the turns
  ceiling  the share of the machine's measured arithmetic or, if that is more,
           of its bandwidth for weights, inputs and result; needs a braze engine
  peak     during steady calls, the process's largest resident size, or on a
           GPU the most that PyTorch's allocator holds
  error    the relative distance from eager's result, or with --float64 from
           that of a float64 copy of the model

Markdown tables of the same follow. WORKLOAD+batch has ten times the batch, and
WORKLOAD+length ten times the tokens.

Engines: eager; onnxruntime; openvino; inductor; inductor_graphs (CUDA graphs);
inductor_tuned (max-autotune); dynamo_only (capture and no compiler: the floor
for `first`); braze; or any other torch.compile backend. For inference,
Inductor and braze both run with frozen weights. onnxruntime and openvino each
need the package of that name, and onnxscript.

A torch.compile engine takes suffixes, as in braze+live+dynamic:

  +live     the weights are not frozen
  +dynamic  compiled with dynamic=True
  +warm     an earlier process has filled the compile caches

braze+package exports the model and calls it as a package, without Dynamo.
"""

import argparse
import contextlib
import copy
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import memory
import tables
from engines import SUFFIXES, with_engine

NEW_TOKENS = 32
TURNS = 7
TURN_SECONDS = 0.4
ENLARGEMENTS = {"batch", "length"}
COMPARED_ELEMENTS = 1 << 22


def seconds(step, device):
    import torch

    start = time.perf_counter()
    step()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def median_seconds(step, device, duration=TURN_SECONDS):
    times, deadline = [], time.perf_counter() + duration
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(seconds(step, device))
    return statistics.median(times)


def enlarge(inputs, batch, length):
    """Multiplies the first dimension by `batch`, and the second of a tensor of tokens by `length`."""
    if length > 1 and any(x.is_floating_point() for x in inputs):
        raise ValueError("only a workload that takes tokens has a length")
    return tuple(x.repeat(batch, length, *[1] * (x.dim() - 2)) for x in inputs)


def forward_step(fn, model, inputs):
    return lambda: fn(*inputs)


def training_step(fn, model, inputs):
    def step():
        model.zero_grad()
        fn(*inputs).backward()
        return next(model.parameters()).grad

    return step


def decode_step(fn, model, inputs):
    """Prefills eagerly once; each step then decodes NEW_TOKENS and returns the last logits."""
    import torch
    from transformers import StaticCache

    (prompt,) = inputs
    cache = StaticCache(config=model.config, max_cache_len=max(256, prompt.shape[1] + NEW_TOKENS))
    model(prompt, past_key_values=cache)
    forced = torch.arange(NEW_TOKENS, device=prompt.device).view(-1, 1, 1).repeat(1, len(prompt), 1)

    def step():
        for layer in cache.layers:
            layer.cumulative_length.fill_(prompt.shape[1])
        for token in forced:  # fixed tokens keep every engine on the same path
            logits = fn(token, past_key_values=cache).logits
            logits.argmax().item()
        return logits

    return step


def sample(result):
    """All of a small result, and evenly spread elements of a large one."""
    return result.flatten()[:: result.numel() // COMPARED_ELEMENTS | 1].double()


def needed_bytes(model, inputs):
    """What a call must read. Of an embedding that is only a few rows."""
    import torch

    layers = [layer for layer in model.modules() if not isinstance(layer, torch.nn.Embedding)]
    weights = {weight for layer in layers for weight in layer.parameters(recurse=False)}
    return sum(x.nbytes for x in [*weights, *inputs])


def floor_seconds(step, moved_bytes):
    """Braze's profiler counts the arithmetic and measures the ceilings."""
    import braze

    steps = braze.profile(step).steps
    amounts = [
        (sum(x.flops * x.runs for x in steps), max(x.ceiling_gflops for x in steps)),
        (moved_bytes, max(x.ceiling_gbps for x in steps)),
    ]
    return max((amount / rate / 1e9 for amount, rate in amounts if rate), default=0)


def peak_mib(step, device):
    import torch

    memory.settle()
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds(step, device)
    seconds(step, device)
    return torch.cuda.max_memory_reserved() / 2**20 if device == "cuda" else memory.status_mib("VmHWM")


def serve(workload, engine, args):
    """Compiles at the first line on standard input. Each further line is a turn's seconds, or "floor"."""
    device = args.device
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries may print
    import torch

    import workloads

    name, *larger = workload.split("+")
    model, inputs = workloads.build(name, device)
    inputs = enlarge(
        inputs, args.batch * 10 ** larger.count("batch"), args.length * 10 ** larger.count("length")
    )
    make_step = {"gpt2_train": training_step, "decoder": decode_step}.get(name, forward_step)
    calls = NEW_TOKENS if name == "decoder" else 1
    with torch.set_grad_enabled(model.training):
        expected = make_step(model, model, inputs)()
        moved_bytes = calls * (needed_bytes(model, inputs) + expected.nbytes)
        if args.float64:
            exact = copy.deepcopy(model).double()
            expected = make_step(exact, exact, [x.double() if x.is_floating_point() else x for x in inputs])()
            del exact
        expected = sample(expected)
        if device == "cuda":
            torch.cuda.empty_cache()
        print("{}", file=replies, flush=True)
        sys.stdin.readline()
        start = time.perf_counter()
        step = make_step(with_engine(engine, model, inputs), model, inputs)
        seconds(step, device)
        first = time.perf_counter() - start
        seconds(step, device)
        error = ((sample(step()) - expected).norm() / expected.norm()).item()
        del expected, model  # an engine with weights of its own is not charged for PyTorch's
        report = {"first_s": first, "error": error, "peak_mib": peak_mib(step, device)}
        print(json.dumps(report), file=replies, flush=True)
        for line in sys.stdin:
            if line.strip() == "floor":
                answer = floor_seconds(step, moved_bytes)
            else:
                answer = median_seconds(step, device, float(line))
            print(answer * 1e3 / calls, file=replies, flush=True)


class Child:
    """The process that runs one workload under one engine."""

    def __init__(self, stack, name, engine, args):
        folder = args.caches or stack.enter_context(tempfile.TemporaryDirectory())
        scratch = os.path.abspath(os.path.join(folder, name, engine))
        os.makedirs(scratch, exist_ok=True)
        caches = ["TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "BRAZE_CACHE_DIR"]
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [sys.executable, __file__, name, "--serve", f"--engines={engine}"]
        command += [f"--device={args.device}", f"--batch={args.batch}", f"--length={args.length}"]
        command += ["--float64"] * args.float64
        environment = os.environ | dict.fromkeys(caches, scratch)
        if "warm" in engine.split("+"):
            # If this fails, so does the process that is measured, which is reported.
            subprocess.run(command, env=environment, input=b"\n", capture_output=True, check=False)
        self.process = stack.enter_context(
            subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                text=True,
            )
        )
        self.row = {"turns_ms": []}

    def ask(self, line=""):
        if "failed" not in self.row:
            print(line, file=self.process.stdin, flush=True)

    def answer(self):
        if reply := self.process.stdout.readline():
            return json.loads(reply)
        status = self.process.wait()
        self.log.seek(0)
        self.row = {"failed": f"exit {status}: {self.log.read().strip()[-300:]!r}"}
        return {}


def compare(names, engines, args):
    """Yields a Result for each workload. A row has first_s, error, peak_mib and turns_ms, or failed."""
    with contextlib.ExitStack() as stack:
        children = {(name, engine): Child(stack, name, engine, args) for name in names for engine in engines}
        for child in children.values():
            child.answer()
        for engine in engines:
            for name in names:
                children[name, engine].ask()
            for name in names:
                report = children[name, engine].answer()
                children[name, engine].row |= report
        for name in names:
            for _, engine in itertools.product(range(TURNS), engines):
                child = children[name, engine]
                if args.device == "cpu":
                    time.sleep(0.25)  # lets the last engine's spinning threads go to sleep
                child.ask(args.turn_seconds)
                if milliseconds := child.answer():
                    child.row["turns_ms"].append(milliseconds)
            rows = {engine: children[name, engine].row for engine in engines}
            ours = next((children[name, x] for x in engines if x.split("+")[0] == "braze"), None)
            if ours:
                ours.ask("floor")
            yield tables.Result(name, rows, (ours and ours.answer()) or None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--engines", default="eager,inductor,braze")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--together", action="store_true", help="compile all workloads at once, engine by engine"
    )
    parser.add_argument("--batch", type=int, default=1, metavar="N", help="N times the batch")
    parser.add_argument("--length", type=int, default=1, metavar="N", help="N times the tokens")
    parser.add_argument("--float64", action="store_true", help="measure errors against float64")
    parser.add_argument(
        "--caches",
        metavar="FOLDER",
        help="keep the compile caches there, for a later run to go on from",
    )
    parser.add_argument("--turn-seconds", type=float, default=TURN_SECONDS)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    engines = args.engines.split(",")
    for names, known in (engines, SUFFIXES), (args.workloads, ENLARGEMENTS):
        if unknown := {suffix for name in names for suffix in name.split("+")[1:]} - known:
            parser.error(f"unknown suffix +{min(unknown)}")
    if args.serve:
        return serve(args.workloads[0], args.engines, args)
    from workloads import WORKLOADS

    names = args.workloads or list(WORKLOADS)
    results = []
    for batch in [names] if args.together else [[name] for name in names]:
        for result in compare(batch, engines, args):
            tables.show_rows(result)
            results.append(result)
    tables.show_tables(results, engines)


if __name__ == "__main__":
    main()
