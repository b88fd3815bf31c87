"""How compile time grows with the graph: each case at one size and at ten times that size.

    python scaling.py [CASE ...]

  first  the whole first call with an empty cache: Dynamo, AOTAutograd and Braze
  braze  Braze's share, from handing the graph over to loading the program

Each size runs in a process of its own, after a tiny compile has paid for the imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time


def layers(count):
    import torch
    import transformers as hf

    config = hf.BertConfig(
        hidden_size=128, num_attention_heads=4, intermediate_size=512, num_hidden_layers=count
    )
    return hf.BertModel(config).eval(), (torch.randint(0, 30000, (1, 32)),)


def chain(count):
    """Every value is read twice, so a compiler that walks the chain as a tree takes exponential time."""
    import torch

    def fn(a, b):
        for step in range(count // 4):
            a, b = (a + b).tanh(), a * (0.5 + step % 7 / 16) - b
        return a, b

    return fn, (torch.randn(1024), torch.randn(1024))


CASES = {"layers": (layers, 6), "chain": (chain, 1000)}


def measure(name, size):
    import torch

    import braze

    fn, inputs = CASES[name][0](size)
    with torch.no_grad():
        torch.compile(lambda x: x + 1, backend="braze")(torch.ones(2))
        start = time.perf_counter()
        torch.compile(fn, backend="braze", fullgraph=True, options={"fallback": False})(*inputs)
        first = time.perf_counter() - start
    phases = braze.metrics()[-1].phase_seconds
    return {"first": first, "braze": sum(phases.values()) - phases["capture"]}


def measure_in_new_process(name, size):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, name, "--serve", str(size)]
        output = subprocess.check_output(command, env=os.environ | {"BRAZE_CACHE_DIR": cache}, text=True)
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        print(json.dumps(measure(args.cases[0], args.serve)))
        return
    for name in args.cases or CASES:
        size = CASES[name][1]
        small, large = measure_in_new_process(name, size), measure_in_new_process(name, 10 * size)
        for key in small:
            times = f"{size:5}: {small[key]:6.2f} s  {10 * size:6}: {large[key]:6.2f} s"
            print(f"{name:7} {key:6} {times}  ratio {large[key] / small[key]:5.1f}", flush=True)


if __name__ == "__main__":
    main()
