"""Holds each model family against eager, under torch.compile, as a package, and in its gradients."""

import argparse
import gc
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import timm
import torch
import transformers

import braze
from braze._accuracy import Float64
from braze._errors import UnsupportedError
from families import FAMILIES, KINDS
from packages import COMMAND
from support import assert_close, default_device, use_device

NATIVE, WRONG = "native", "WRONG"
HEADING = "## Results"
ROW = re.compile(r"^\| [^|]* \| `(\w+)` \| ([^|]*) \| ([^|]*) \| ([^|]*) \|$", re.MULTILINE)


def assert_same(actual, expected):
    """Rounding errors scale with a layer's largest values, so that is what the tolerance is relative to."""
    for a, e in zip(actual, expected, strict=True):
        assert a.shape == e.shape
        scale = e.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30) if e.is_floating_point() else 1
        assert_close(a / scale, e / scale, 2e-5 if e.is_floating_point() else 0)


def listed(operators):
    return ", ".join(
        sorted({f"`{name.removeprefix('aten.').removesuffix('.default')}`" for name in operators})
    )


def compiled_graphs(model, compare, fallback):
    torch.compiler.reset()
    earlier = len(braze.metrics())
    compare(torch.compile(model, backend="braze", options={"fallback": fallback}))
    assert braze.metrics()[earlier:], "nothing was compiled"
    return braze.metrics()[earlier:]


def coverage(model, compare):
    try:
        graphs = compiled_graphs(model, compare, fallback=False)
    except RuntimeError as error:
        if not isinstance(getattr(error, "inner_exception", error), UnsupportedError):
            raise
        graphs = compiled_graphs(model, compare, fallback=True)
        return f"falls back for {listed(name for graph in graphs for name in graph.fallback_ops)}"
    count = sum(graph.is_forward for graph in graphs)
    return NATIVE if count == 1 else f"{NATIVE}, in {count} graphs"


def through_compile(model, inputs, expected):
    return coverage(model, lambda compiled: assert_same(compiled(inputs), expected))


@torch.enable_grad()
def gradients(model, inputs):
    outputs = [x for x in model(inputs) if x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(x.shape, generator=generator, device="cpu").to(x) for x in outputs]
    return torch.autograd.grad(outputs, list(model.parameters()), seeds, materialize_grads=True)


def through_backward(model, inputs, _):
    """Batch norms take the batch's statistics, and dropout stays off."""
    for part in model.requires_grad_().modules():
        part.training = isinstance(part, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d)
    expected = gradients(model, inputs)
    try:
        with Float64():
            exact = gradients(model, inputs)
    except RuntimeError:
        exact = expected  # A mixture's grouped product takes no float64.
    # A gradient that is zero but for rounding has no scale of its own.
    least = 1e-6 * max(x.norm() for x in exact)

    def compare(compiled):
        names, actual = dict(model.named_parameters()), gradients(compiled, inputs)
        for name, a, e, x in zip(names, actual, expected, exact, strict=True):
            allowed = 3 * (e - x).norm() + 1e-5 * x.norm() + least
            assert (a - x).norm() <= allowed, f"the gradient of {name} differs"

    return coverage(model, compare)


def through_package(model, inputs, expected):
    try:
        program = torch.export.export(model, (inputs,))
    except Exception as error:
        return f"PyTorch cannot export it ({type(error).__name__})"
    with tempfile.TemporaryDirectory() as folder:
        source, package = Path(folder, "model.pt2"), Path(folder, "model.brz")
        torch.export.save(program, source)
        done = subprocess.run([COMMAND, "compile", source, "-o", package], capture_output=True, text=True)
        if done.returncode:
            refused = re.findall(r"^  ([\w.]+)", done.stderr, re.MULTILINE)
            assert refused, done.stderr
            return f"refused for {listed(refused)}"
        assert_same(braze.load(package)(inputs), expected)
    return NATIVE


@torch.no_grad()
def try_family(name):
    torch.manual_seed(0)
    model, inputs = FAMILIES[name]()
    # XLNet makes its parameters on the CPU, whatever the default is.
    expected = model.to(default_device())(inputs)
    assert expected and not any(x.isnan().any() for x in expected), f"{name} has nothing to compare"
    for path in (through_compile, through_package, through_backward):
        try:
            yield path(model, inputs, expected)
        except Exception as error:
            print(f"{name}, {path.__name__}: {type(error).__name__}: {error}", file=sys.stderr)
            yield WRONG


def report(results):
    native = [sum(result[path].startswith(NATIVE) for result in results.values()) for path in range(3)]
    shares = [f"{count} ({count / len(results):.0%})" for count in native]
    versions = ", ".join(f"{x.__name__} {x.__version__.split('+')[0]}" for x in (torch, transformers, timm))
    device = "CPU" if default_device().type == "cpu" else "GPU"
    wrong = sum(WRONG in result for result in results.values())
    lines = [
        f"Of {len(results)} families, **{shares[0]}** run with no fallback under `torch.compile`,",
        f"**{shares[1]}** as a package, and **{shares[2]}** with gradients.",
        f"{wrong or 'None'} gave a wrong answer. Measured on a {device} with {versions}.",
        "",
        "| Kind | Family | `torch.compile` | `.pt2` and `braze compile` | Gradients |",
        "|---|---|---|---|---|",
    ]
    for kind, names in KINDS.items():
        for position, name in enumerate(name for name in names if name in results):
            lines.append(f"| {'' if position else kind} | `{name}` | {' | '.join(results[name])} |")
    return "\n".join(lines) + "\n"


def update_page(page, results):
    """Families that were not run keep their rows."""
    head, _, table = page.read_text().partition(HEADING)
    earlier = {name: row for name, *row in ROW.findall(table) if name in FAMILIES}
    page.write_text(f"{head}{HEADING}\n\n{report(earlier | results)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY", help="all of them, if none is named")
    parser.add_argument("--page", type=Path, help="a Markdown file whose results to update")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    use_device(arguments.device)
    if unknown := set(arguments.names) - set(FAMILIES):
        parser.error(f"no family is named {', '.join(sorted(unknown))}; there are {', '.join(FAMILIES)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    # Spares each collection a walk through all that was imported.
    gc.freeze()
    results = {}
    for name in arguments.names or FAMILIES:
        results[name] = list(try_family(name))
        print(f"{name}: {'; '.join(results[name])}", file=sys.stderr, flush=True)
        if arguments.page:
            update_page(arguments.page, results)
    print(report(results), end="")
    return any(WRONG in result for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
