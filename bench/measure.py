"""Times workloads under several engines, side by side.

    python measure.py --engines eager,inductor,onnxruntime,braze [--device cuda] [WORKLOAD ...]

Each engine gets a process of its own with empty compile caches. They compile
one after another, then take turns at being timed, so that a machine whose
speed drifts treats them alike.

  first   the first call: capture plus compile
  steady  the median call afterwards (for `decoder`, per generated token)
  speed   the first engine's time over this one's, the median over the turns
  error   the relative distance from eager's result

Engines: eager; onnxruntime; inductor; inductor_graphs (CUDA graphs);
inductor_tuned (max-autotune); dynamo_only (capture and no compiler: the floor
for `first`); braze; or any other torch.compile backend. For inference,
Inductor and braze both run with frozen weights.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

NEW_TOKENS = 32
TURNS = 7
TURN_SECONDS = 0.4
INDUCTOR_MODES = {"inductor": None, "inductor_graphs": "reduce-overhead", "inductor_tuned": "max-autotune"}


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


def onnxruntime_session(model, inputs):
    import onnxruntime
    import torch

    path = os.path.join(tempfile.gettempdir(), "model.onnx")
    torch.onnx.export(model, inputs, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    names = [x.name for x in session.get_inputs()]
    return lambda *xs: torch.from_numpy(
        session.run(None, {n: x.numpy() for n, x in zip(names, xs, strict=True)})[0]
    )


def with_engine(engine, fn, inputs):
    import torch
    import torch._inductor.config

    if engine == "eager":
        return fn
    if engine == "onnxruntime":
        return onnxruntime_session(fn, inputs)
    if engine == "dynamo_only":
        return torch.compile(fn, backend="eager")
    inference = not torch.is_grad_enabled()
    if engine in INDUCTOR_MODES:
        torch._inductor.config.freezing = inference
        return torch.compile(fn, mode=INDUCTOR_MODES[engine])
    return torch.compile(fn, backend=engine, options={"freeze": inference} if engine == "braze" else None)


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
    cache = StaticCache(config=model.config, max_cache_len=256)
    model(prompt, past_key_values=cache)
    forced = torch.arange(NEW_TOKENS, device=prompt.device).view(-1, 1, 1)

    def step():
        for layer in cache.layers:
            layer.cumulative_length.fill_(prompt.shape[1])
        for token in forced:  # fixed tokens keep every engine on the same path
            logits = fn(token, past_key_values=cache).logits
            logits.argmax().item()
        return logits

    return step


def serve(name, engine, device):
    """Compiles at the first line on standard input, and times one turn for each further line."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries may print
    import torch

    import workloads

    model, inputs = workloads.build(name, device)
    make_step = {"gpt2_train": training_step, "decoder": decode_step}.get(name, forward_step)
    calls = NEW_TOKENS if name == "decoder" else 1
    with torch.set_grad_enabled(model.training):
        expected = make_step(model, model, inputs)().double()
        print("{}", file=replies, flush=True)
        sys.stdin.readline()
        start = time.perf_counter()
        step = make_step(with_engine(engine, model, inputs), model, inputs)
        seconds(step, device)
        first = time.perf_counter() - start
        seconds(step, device)
        error = ((step().double() - expected).norm() / expected.norm()).item()
        print(json.dumps({"first_s": first, "error": error}), file=replies, flush=True)
        for line in sys.stdin:
            print(median_seconds(step, device, float(line)) * 1e3 / calls, file=replies, flush=True)


class Child:
    """The process that runs one workload under one engine."""

    def __init__(self, stack, name, engine, device):
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        caches = ["TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "BRAZE_CACHE_DIR"]
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, __file__, name, "--engines", engine, "--device", device, "--serve"],
                env=os.environ | dict.fromkeys(caches, scratch),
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


def compare(names, engines, device="cpu", turn_seconds=TURN_SECONDS):
    """Yields each workload with a row for each engine: first_s, error and turns_ms, or failed."""
    with contextlib.ExitStack() as stack:
        children = {
            (name, engine): Child(stack, name, engine, device) for name in names for engine in engines
        }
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
                if device == "cpu":
                    time.sleep(0.25)  # lets the last engine's spinning threads go to sleep
                child.ask(turn_seconds)
                if milliseconds := child.answer():
                    child.row["turns_ms"].append(milliseconds)
            yield name, {engine: children[name, engine].row for engine in engines}


def speedup(row, over):
    return statistics.median(b / a for a, b in zip(row["turns_ms"], over["turns_ms"], strict=True))


def show(name, rows):
    base = next((row for row in rows.values() if "failed" not in row), None)
    for engine, row in rows.items():
        text = row.get("failed") or (
            f"first {row['first_s']:6.1f} s  steady {statistics.median(row['turns_ms']):8.3f} ms  "
            f"speed {speedup(row, base):5.2f}x  error {row['error']:.1e}"
        )
        print(f"{name:13} {engine:16} {text}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--engines", default="eager,inductor,braze")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--together", action="store_true", help="compile all workloads at once, engine by engine"
    )
    parser.add_argument("--turn-seconds", type=float, default=TURN_SECONDS)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.workloads[0], args.engines, args.device)
    from workloads import WORKLOADS

    names = args.workloads or list(WORKLOADS)
    for batch in [names] if args.together else [[name] for name in names]:
        for name, rows in compare(batch, args.engines.split(","), args.device, args.turn_seconds):
            show(name, rows)


if __name__ == "__main__":
    main()
