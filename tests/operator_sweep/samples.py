"""Chooses among PyTorch's operators and their samples, and runs each sample eagerly."""

import random
from dataclasses import dataclass, field

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

from braze._accuracy import Float64, named_leaves
from support import copy_arguments, is_strided, layouts

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "int64": torch.int64, "bool": torch.bool}

# The samples call random operators through this, which seeds the generator and so cannot be captured.
database.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)

# Comparisons are made at float32's own precision.
with torch.backends.__allow_nonbracketed_mutation():
    torch.backends.cudnn.allow_tf32 = False

OPERATORS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in database.op_db}

# torch.linalg's functions under their older names.
_LINEAR_ALGEBRA = {
    *("cholesky", "cholesky_inverse", "cholesky_solve", "geqrf", "logdet", "lu", "lu_solve", "lu_unpack"),
    *("matrix_exp", "norm.nuc", "ormqr", "pca_lowrank", "pinverse", "qr", "svd", "svd_lowrank"),
    "triangular_solve",
}
_UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# PyTorch leaves open which of several equal elements these point to. Each has the position of its "dim".
_ANY_OF_EQUALS = {"argsort": 1, "kthvalue": 2, "mode": 1, "msort": None, "sort": 1, "topk": 2}
# Without dropout these leave their random state unset, as they do the gradients of keys that no query sees.
_UNSET_OUTPUTS = dict.fromkeys(
    ("torch.ops.aten._flash_attention_forward", "torch.ops.aten._efficient_attention_forward"),
    ("output[2]", "output[3]"),
)
_DIVISIONS = {"__rmod__", "div.floor_rounding", "div.trunc_rounding", "floor_divide", "fmod", "remainder"}


class LeftOut(Exception):
    """A sample or an operator of a kind that the sweep does not count. The argument is that kind."""


def _tensors(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _require_plain(tree):
    if any(x.is_complex() for x in _tensors(tree)):
        raise LeftOut("complex")
    if not all(map(is_strided, _tensors(tree))):
        raise LeftOut("sparse")


@dataclass
class Case:
    """One sample of an operator, and what eager gives for it."""

    name: str
    dtype: str
    # Its place among the operator's samples.
    number: int
    arguments: tuple
    # The positions of the outputs that gradients flow back from.
    live: list[int] = field(default_factory=list)
    expected: dict = field(default_factory=dict)
    exact: dict = field(default_factory=dict)

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

        text = str(pytree.tree_map_only(torch.Tensor, brief, self.arguments)).replace("'", "")
        return f"{self.dtype} sample {self.number} {text[:200]}"

    @property
    def has_ties(self):
        (x, *_), kwargs = self.arguments
        return self.name in _ANY_OF_EQUALS and not kwargs.get("stable") and x.unique().numel() < x.numel()

    def describe(self, output, arguments):
        """All that is compared, by name, but for gradients."""
        results = dict(named_leaves("output", output))
        if self.name in _UNINITIALIZED:
            results = {key: torch.zeros_like(x) for key, x in results.items()}
        results = {key: x for key, x in results.items() if key not in _UNSET_OUTPUTS.get(self.name, ())}
        if self.has_ties:
            results = {key: self._picked(key, x) for key, x in results.items()}
        results["layouts"] = str(layouts(output, arguments))
        return results | {f"argument {i} afterwards": x for i, x in enumerate(_tensors(arguments))}

    def _picked(self, key, positions):
        """In place of positions, the elements that they point to."""
        if key != ("output" if self.name == "argsort" else "output[1]"):
            return positions
        (args, kwargs), place = self.arguments, _ANY_OF_EQUALS[self.name]
        x, dim = args[0], args[place] if len(args) > place else kwargs.get("dim", -1)
        return x.gather(dim, positions if positions.dim() == x.dim() else positions.unsqueeze(dim))


def run(function, cases, widen=None):
    """Calls `function` on all the cases' arguments at once, and makes one backward pass for them all."""
    arguments = [copy_arguments(case.arguments) for case in cases]
    outputs = function(arguments)
    if widen:
        arguments = pytree.tree_map(widen, arguments)
    results = [case.describe(*pair) for case, *pair in zip(cases, outputs, arguments, strict=True)]
    live, seeds, leaves = [], [], []
    for case, output, inputs, result in zip(cases, outputs, arguments, results, strict=True):
        generator = torch.Generator().manual_seed(case.number)
        for x in map(_tensors(output).__getitem__, case.live):
            live.append(x)
            # Quarters are the same in every dtype.
            seeds.append(torch.randint(-4, 5, x.shape, generator=generator).to(x) / 4)
        leaves += [(result, i, x) for i, x in enumerate(_tensors(inputs)) if x.requires_grad]
    if live:
        gradients = torch.autograd.grad(live, [x for *_, x in leaves], seeds, materialize_grads=True)
        for (result, position, _), gradient in zip(leaves, gradients, strict=True):
            result[f"gradient of argument {position}"] = gradient
    return results


def caller(name):
    function = OPERATORS[name].op

    def call_each(arguments):
        return [function(*args, **kwargs) for args, kwargs in arguments]

    return call_each


def _drop_gradients(case):
    case.live = []
    case.arguments = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, case.arguments)


def _random_state(device):
    return torch.cat([torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])])


def _run_eagerly(case, device):
    _require_plain(case.arguments)
    function, state = caller(case.name), _random_state(device)
    if case.name in _DIVISIONS:  # A GPU overlooks a zero divisor, for which the CPU refuses the sample.
        function([pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, case.arguments)])
    output = function([copy_arguments(case.arguments)])
    if not torch.equal(state, _random_state(device)):
        raise LeftOut("random")
    _require_plain(output)
    case.live = [i for i, x in enumerate(_tensors(output)) if x.requires_grad]
    if case.has_ties or not case.live or case.name in _UNSET_OUTPUTS:
        _drop_gradients(case)
    try:
        [case.expected] = run(function, [case])
    except RuntimeError:
        _drop_gradients(case)
        [case.expected] = run(function, [case])
    mode = Float64()
    try:
        [case.exact] = run(lambda arguments: _under(mode, function, arguments), [case], mode.widen)
    except (RuntimeError, TypeError):
        case.exact = {}


def _under(mode, function, arguments):
    with mode:
        return function(arguments)


def choose_cases(name, dtypes, count, seed, gradients, device):
    """Up to `count` samples for each dtype. They take turns in one shuffled order, and so differ."""
    op = OPERATORS[name]
    if name.startswith("linalg.") or name in _LINEAR_ALGEBRA:
        raise LeftOut("linalg")
    if name.startswith("fft.") or name in ("stft", "istft"):
        raise LeftOut("FFT")
    cases, reason = [], LeftOut("other dtypes or devices")
    for turn, label in enumerate(DTYPES):
        dtype = DTYPES[label]
        if label not in dtypes or not op.supports_dtype(dtype, device):
            continue
        torch.manual_seed(seed)
        trains = gradients and op.supports_autograd and dtype in op.supported_backward_dtypes(device)
        samples = list(enumerate(op.sample_inputs_func(op, device, dtype, trains)))
        random.Random(seed).shuffle(samples)
        start, wanted = turn * count % max(len(samples), 1), len(cases) + count
        for number, sample in samples[start:] + samples[:start]:
            case = Case(name, label, number, ((sample.input, *sample.args), sample.kwargs))
            try:
                _run_eagerly(case, device)
            except LeftOut as kind:
                reason = kind
                continue
            except (AssertionError, RuntimeError, TypeError):
                continue  # Eager refuses the sample.
            cases.append(case)
            if len(cases) == wanted:
                break
    if not cases:
        raise reason
    return cases
