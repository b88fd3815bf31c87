"""Compiles the samples of one operator as one graph, and judges what comes out."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import sympy
import torch
from torch._subclasses import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

import braze
from braze._accuracy import first_difference, named_leaves
from braze._errors import UnsupportedError
from braze._package import Source, write_package
from operator_sweep.samples import LeftOut, caller, choose_cases, run
from support import layouts

NATIVE, FALLBACK, WRONG, UNCAPTURED, LEFT_OUT = "native", "fallback", "wrong", "not captured", "left out"


@dataclass(frozen=True)
class Settings:
    through: str
    dtypes: list[str]
    samples: int
    seed: int
    device: str
    dynamic: bool = False


@dataclass
class Outcome:
    name: str
    verdict: str
    # The operators that fell back, the differences, or why the operator is not counted.
    details: list[str] = field(default_factory=list)
    samples: int = 0
    with_gradients: int = 0
    uncaptured_samples: int = 0
    # Whether PyTorch's own trace has other strides or aliasing than eager, which any compiler must follow.
    traced_otherwise: bool = False
    seconds: float = 0


def _summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"


def _is_refusal(error):
    return error is not None and (
        isinstance(error, UnsupportedError) or _is_refusal(error.__cause__ or error.__context__)
    )


def _compiled(name, settings, **keywords):
    torch.compiler.reset()
    return torch.compile(caller(name), fullgraph=True, dynamic=settings.dynamic, **keywords)


class _Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, _unused, *tensors):
        return self.function(iter(tensors))


def _exported(name, settings, finish):
    """Exports the calls with all but their tensors built in. `finish` makes a function of the program."""

    def call(arguments):
        def on_tensors(tensors):
            return caller(name)(pytree.tree_map_only(torch.Tensor, lambda _: next(tensors), arguments))

        # A package that is given no tensor answers in NumPy's arrays.
        tensors = (torch.zeros(1), *(x for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor)))
        first, *sizes = ([Dim.AUTO if settings.dynamic else Dim.STATIC] * x.dim() for x in tensors)
        shapes = (first, tuple(sizes)) if sizes else None
        return finish(torch.export.export(_Module(on_tensors), tensors, dynamic_shapes=shapes))(*tensors)

    return call


def _packaged(program):
    """As `braze compile` does it. braze.package would have PyTorch decompose what Braze lacks."""
    with tempfile.TemporaryDirectory() as folder:
        source, package = Path(folder, "operator.pt2"), Path(folder, "operator.brz")
        torch.export.save(program, source)
        write_package([Source("model", source)], package, {})
        return braze.load(package)


def _capture_error(case, settings):
    """None if PyTorch gets through the sample with no compiler behind it."""
    try:
        if settings.through == "package":
            run(_exported(case.name, settings, torch.export.ExportedProgram.module), [case])
        else:
            run(_compiled(case.name, settings, backend="aot_eager"), [case])
    except Exception as error:
        return _summary(error)
    return None


def _run_in_braze(name, cases, settings):
    """The results, and the operators that fell back. A package that is refused has no results."""
    options = {"reference": settings.through == "interpreter"}
    try:
        if settings.through == "package":
            return run(_exported(name, settings, _packaged), cases), []
        return run(
            _compiled(name, settings, backend="braze", options=options | {"fallback": False}), cases
        ), []
    except Exception as error:
        if not _is_refusal(error):
            raise
        refusal = _summary(error)
    if settings.through == "package":
        return None, [refusal]
    earlier = len(braze.metrics())
    results = run(_compiled(name, settings, backend="braze", options=options), cases)
    return results, sorted({op for graph in braze.metrics()[earlier:] for op in graph.fallback_ops}) or [
        refusal
    ]


def _with_sizes(fake, sizes):
    """A tensor that is laid out as the fake one is at these sizes, some of which depend on data."""
    if fake.dim() != len(sizes):  # unique_consecutive along a negative dimension, which Braze traces anew
        return torch.empty(sizes)
    known = {sympy.sympify(str(symbol)): size for symbol, size in zip(fake.shape, sizes, strict=True)}
    strides = [int(sympy.sympify(str(stride)).subs(known)) for stride in fake.stride()]
    return torch.empty_strided(sizes, strides)


def _traced_layouts(case):
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True) as mode:
        arguments = pytree.tree_map_only(torch.Tensor, mode.from_tensor, case.arguments)
        [output] = caller(case.name)([arguments])
    tensors = [
        x if isinstance(x.numel(), int) else _with_sizes(x, case.expected[name].shape)
        for name, x in named_leaves("output", output)
        if isinstance(x, torch.Tensor)
    ]
    return str(layouts(tensors, arguments))


def _compare(outcome, case, results, settings):
    if settings.through == "package":
        results["layouts"] = case.expected["layouts"]  # A package's outputs are its own.
    elif case.expected["layouts"] != results["layouts"] == _traced_layouts(case):
        outcome.traced_otherwise = True
        results["layouts"] = case.expected["layouts"]
    found = first_difference(results, case.expected, case.exact)
    return found and f"{case}: {found[0]}: {found[1]}"


def _judge(outcome, cases, settings):
    results, outcome.details = _run_in_braze(outcome.name, cases, settings)
    outcome.verdict = FALLBACK if outcome.details else NATIVE
    outcome.samples, outcome.with_gradients = len(cases), sum(bool(case.live) for case in cases)
    pairs = zip(cases, results, strict=True) if results else ()
    if differences := [found for pair in pairs if (found := _compare(outcome, *pair, settings))]:
        outcome.verdict, outcome.details = WRONG, differences


def _try(outcome, settings):
    gradients = settings.through not in ("inference", "package")
    cases = choose_cases(
        outcome.name, settings.dtypes, settings.samples, settings.seed, gradients, settings.device
    )
    try:
        return _judge(outcome, cases, settings)
    except Exception:
        errors = [_capture_error(case, settings) for case in cases]
        captured = [case for case, error in zip(cases, errors, strict=True) if not error]
        outcome.uncaptured_samples = len(cases) - len(captured)
        if not outcome.uncaptured_samples:
            raise
    if captured:
        _judge(outcome, captured, settings)
    else:
        outcome.verdict, outcome.details = UNCAPTURED, errors[:1]


def _processor_seconds():
    """The C compiler's included."""
    return sum(os.times()[:4])


def try_operator(name, settings):
    outcome, start = Outcome(name, WRONG), _processor_seconds()
    try:
        _try(outcome, settings)
    except LeftOut as kind:
        outcome.verdict, outcome.details = LEFT_OUT, [str(kind)]
    except Exception as error:
        outcome.verdict, outcome.details = WRONG, [_summary(error)]
    outcome.seconds = round(_processor_seconds() - start, 2)
    return outcome
