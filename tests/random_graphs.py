"""Seeded random programs of views, arithmetic, reductions, products, indexing and mutation.

Every value is a small whole number, so the order of a sum does not matter and results compare exactly.
`python tests/random_graphs.py FIRST LAST` checks a range of seeds, and prints each failure, cut short.
"""

import argparse
import dataclasses
import random
import re
import resource
import sys

import torch
import torch.nn.functional as F

import packages
import random_steps
from support import assert_close, compile_whole, copy_arguments, default_device, layouts, use_device

SIZES = [1, 2, 3, 4, 6, 8, 16, 17, 24, 33]
LARGE_SHAPES = [(70_001,), (3, 40_000), (33_000, 4), (257, 300), (16, 67, 96), (2, 32, 30, 34), (64, 28, 28)]
# By the seed's remainder.
STYLES = ["plain", "narrow", "gradient", "dynamic", "large", "frozen", "package", "writes", "network"]
LARGEST_VALUE = 30


@dataclasses.dataclass
class Program:
    style: str
    # The arguments v0, v1 and v2 of each call.
    calls: list
    lines: list
    returned: list

    def __str__(self):
        lines = [*self.lines, f"return {', '.join(self.returned)},"]
        return "def fn(v0, v1, v2):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self):
        namespace = {"torch": torch, "F": F}
        exec(str(self), namespace)
        return namespace["fn"]


def make_calls(rng, style):
    shape = [
        rng.choice(SIZES[: 7 if rank == 4 else None]) for rank in [rng.randint(1, 4)] for _ in range(rank)
    ]
    shapes = [rng.choice(LARGE_SHAPES) if style == "large" else shape]
    if style == "network":
        shapes = [(rng.randint(1, 3), rng.choice([3, 16, 35]), rng.randint(30, 70), rng.randint(30, 70))]
    if style == "dynamic":
        shapes = [[n + 1 for n in shape] for _ in range(3)]
        for later, sizes in zip(shapes[1:], ([2, 3], [5, 9, 20, 1, 0]), strict=True):
            later[rng.randrange(len(shape))] = rng.choice(sizes)
    rank, columns = len(shapes[0]), []
    generator = torch.Generator().manual_seed(rng.randrange(1 << 30))
    for _ in range(3):
        order = rng.sample(range(rank), rank) if rng.random() < 0.3 else list(range(rank))
        dtype = rng.choice(random_steps.DTYPES + random_steps.NARROW_DTYPES * 2 * (style == "narrow"))
        step = rng.choice([1, 1, 1, 1, 2])
        tensors = [
            torch.randint(-4, 5, [*(shape[i] for i in order), step], generator=generator) for shape in shapes
        ]
        columns.append([x.to(dtype)[..., -1].permute([order.index(i) for i in range(rank)]) for x in tensors])
    return list(zip(*columns, strict=True))


def overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes() // x.itemsize).as_strided(x.shape, x.stride())
    return places.unique().numel() < x.numel()


def evaluate(text, states):
    """The step's result in each call, or None if the shapes or dtypes do not fit."""
    try:
        return [eval(text, {"torch": torch, "F": F}, values) for values in states]
    except (RuntimeError, IndexError, ValueError):
        return None


def add_value(text, states, style):
    """Returns the line, unless the step is unfit."""
    results = evaluate(text, states)
    if not results or not 1 <= results[0].dim() <= 5 or not results[0].numel():
        return None
    if any(x.numel() > (400_000 if style in ("large", "network") else 40_000) for x in results):
        return None
    if any(x.numel() and x.double().abs().max() > LARGEST_VALUE for x in results):
        text = f"({text}) % 7"
        results = evaluate(text, states)
    name = f"v{len(states[0])}"
    for values, result in zip(states, results, strict=True):
        values[name] = result
    return f"{name} = {text}"


def add_write(text, target, states):
    """A write that fits only some of the calls must change none."""
    if any(overlaps_itself(values[target]) for values in states) or not evaluate(
        text, copy_arguments(states)
    ):
        return None
    evaluate(text, states)
    return text


def generate(seed):
    rng, style = random.Random(seed), STYLES[seed % len(STYLES)]
    makers = random_steps.MAKERS + {
        "narrow": [random_steps.narrowing] * 2,
        "writes": [random_steps.mutation] * 6 + [random_steps.view] * 2,
        "frozen": [random_steps.product, random_steps.window] * 2,
        "large": [random_steps.window],
    }.get(style, [])
    makers = [random_steps.layer] if style == "network" else makers
    count = rng.randint(8, {"network": 8, "dynamic": 18, "gradient": 18}.get(style, 36))
    with torch.device("cpu"):
        calls = make_calls(rng, style)
        states = [dict(zip(("v0", "v1", "v2"), copy_arguments(args), strict=True)) for args in calls]
        values, lines = states[0], []
        for _ in range(count):
            x = rng.choice(list(values)[-3:] if rng.random() < 0.7 else list(values))
            x = list(values)[-1] if style == "network" else x
            maker = rng.choice(makers)
            text = maker(rng, x, values[x], rng.choice(list(values)))
            writes = maker is random_steps.mutation
            lines.append(add_write(text, x, states) if writes else add_value(text, states, style))
    returned = [*rng.sample(list(values), 1 if style == "network" else 3), list(values)[-1]]
    program = Program(style, calls, list(filter(None, lines)), returned)
    # A write may change what the backward pass needs.
    writes = [line for line in program.lines if " = " not in line]
    while style == "gradient" and writes and not runs_in_eager(program):
        program.lines.remove(writes.pop(rng.randrange(len(writes))))
    return program


def runs_in_eager(program):
    try:
        run(program.function(), program.calls[0], program.style)
    except RuntimeError:
        return False
    return True


def is_runnable(program):
    """A GPU has no products of integers, and a package refuses as_strided if an input had gaps."""
    has_gaps = any(x.untyped_storage().nbytes() > x.nbytes for x in program.calls[0])
    is_refused = program.style == "package" and has_gaps and "as_strided" in str(program)
    return not is_refused and runs_in_eager(program)


def run(fn, args, style):
    """The outputs, the arguments afterwards, and the gradients."""
    args = copy_arguments([x.to(default_device()) for x in args])
    if style in ("frozen", "network"):
        args[0] = torch.nn.Parameter(args[0], requires_grad=False)
    if style != "gradient":
        return fn(*args), args, []
    leaves = [x.requires_grad_() for x in args if x.is_floating_point()]
    # A leaf cannot be written to.
    args = [x.clone() for x in args]
    outputs = fn(*args)
    live = [x for x in (*outputs, *args) if x.requires_grad]
    seeds = [torch.arange(x.numel()).remainder(5).sub(2).view(x.shape).to(x) for x in live]
    return outputs, args, torch.autograd.grad(live, leaves, seeds, materialize_grads=True) if live else []


def check(program, reference=False):
    fn, style = program.function(), program.style
    torch.compiler.reset()
    if style == "package" and not reference:
        first = copy_arguments([x.to(default_device()) for x in program.calls[0]])
        compiled = packages.packaged(packages.export(fn, *first))
    else:
        compiled = compile_whole(
            fn,
            dynamic=style == "dynamic",
            freeze=style in ("frozen", "network"),
            reference=reference,
            fallback=True,
        )
    for call in program.calls:
        expected, eager_args, eager_gradients = run(fn, call, style)
        outputs, args, gradients = run(compiled, call, style)
        assert_close(outputs, expected, 0)
        assert_close(args, eager_args, 0, "argument afterwards")
        if style != "package":
            assert layouts(outputs, args) == layouts(expected, eager_args), "strides and aliasing"
        # Ties share a gradient, which makes fractions.
        for actual, wanted in zip(gradients, eager_gradients, strict=True):
            assert_close(actual, wanted, 1e-5 * max(1, wanted.abs().max().item()), "gradient")


def failure(program, reference):
    try:
        check(program, reference)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def without_unused_lines(program):
    kept, text = [], " ".join(program.returned)
    for line in reversed(program.lines):
        if " = " not in line or re.search(rf"\b{line.split()[0]}\b", text):
            kept.append(line)
            text += f" {line}"
    return dataclasses.replace(program, lines=kept[::-1])


def shorten(program, fails):
    """Drops the writes and the results that the failure does not need."""
    for field, items in (
        ("returned", program.returned),
        ("lines", [x for x in program.lines if " = " not in x]),
    ):
        for item in items:
            rest = [x for x in getattr(program, field) if x != item]
            shorter = without_unused_lines(dataclasses.replace(program, **{field: rest}))
            if rest and runs_in_eager(shorter) and fails(shorter):
                program = shorter
    return program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--style", choices=STYLES, help="only the seeds of this style")
    parser.add_argument("--whole", action="store_true", help="do not take the time to cut a failure short")
    parser.add_argument("--reference", action="store_true", help="run the interpreter, not compiled code")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    use_device(options.device)
    seeds = [
        n for n in range(options.first, options.last) if options.style in (None, STYLES[n % len(STYLES)])
    ]
    # A rare step broadcasts to tens of gigabytes. It then fails in eager, and is passed over as unfit.
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    passed = failed = 0
    for seed in seeds:
        print(seed, end="\r", file=sys.stderr, flush=True)
        program = generate(seed)
        if not is_runnable(program):
            continue
        found = failure(program, options.reference)
        passed += not found
        if found:
            if not options.whole:
                program = shorten(program, lambda shorter: failure(shorter, options.reference))
                found = failure(program, options.reference) or found
            types = [(x.dtype, tuple(x.shape), x.stride()) for x in program.calls[0]]
            print(f"seed {seed}, {program.style}, {types}\n{program}{found[:400]}\n", flush=True)
            failed += 1
    print(f"{passed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
