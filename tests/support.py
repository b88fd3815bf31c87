"""Holds compiled functions against eager PyTorch."""

import contextlib

import pytest
import torch
from torch.utils import _pytree as pytree

import braze
from braze import _native

TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float64: 1e-9}
CUDA_TARGETS = ("sm_75", "sm_80", "sm_90", "compute_90")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def use_device(device):
    # Comparisons are made at float32's own precision.
    torch.backends.cudnn.allow_tf32 = False
    if device == "cuda":
        # Unlike set_default_device, this holds in every thread, and is no mode that Dynamo must trace.
        torch.set_default_tensor_type(torch.cuda.FloatTensor)


def default_device():
    return torch.empty(0).device


def is_strided(x):
    return isinstance(x, torch.Tensor) and x.layout == torch.strided


def copy_arguments(args):
    """Copies tensors with their strides, offsets, lazy bits and shared storages."""
    storages = {}

    def copy(x):
        if not is_strided(x):
            return x.detach().clone().requires_grad_(x.requires_grad)
        storage = x.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.clone()
        twin = x.new_empty(0).set_(storages[storage._cdata], x.storage_offset(), x.shape, x.stride())
        twin = torch._neg_view(twin) if x.is_neg() else twin
        twin = twin.conj() if x.is_conj() else twin
        return twin.detach().requires_grad_(x.requires_grad)

    return pytree.tree_map_only(torch.Tensor, copy, args)


def assert_close(actual, expected, tolerance=None, label="output"):
    """Compares nested values: integers exactly, and floats within a tolerance that suits their dtype."""
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    for index, (a, e) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(e, torch.Tensor):
            assert (type(a), a) == (type(e), e), f"{label} {index}"
            continue
        assert a.dtype == e.dtype, f"{label} {index}"
        limit = TOLERANCES.get(e.dtype, 1e-4) if tolerance is None else tolerance
        if not (e.is_floating_point() or e.is_complex()):
            limit = 0
        elif e.itemsize == 1:
            a, e = a.float(), e.float()
        torch.testing.assert_close(
            a, e, rtol=limit, atol=limit, equal_nan=True, msg=lambda text, i=index: f"{label} {i}: {text}"
        )


def layouts(outputs, args):
    """For each output, the strides that matter and the first input or output that shares its storage."""
    tensors = [x for x in pytree.tree_leaves((args, outputs)) if is_strided(x) and x.numel()]
    storages = [x.untyped_storage()._cdata for x in tensors]
    return [
        (
            [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1],
            storages.index(storage),
        )
        for x, storage in zip(tensors, storages, strict=True)
    ]


def gradients(fn, args, outputs):
    parameters = list(fn.parameters()) if isinstance(fn, torch.nn.Module) else []
    tensors = [x for x in pytree.tree_leaves(args) if isinstance(x, torch.Tensor)]
    leaves = [x for x in tensors + parameters if x.requires_grad and x.is_leaf]
    live = [x for x in pytree.tree_leaves(outputs) if isinstance(x, torch.Tensor) and x.requires_grad]
    if not (leaves and live):
        return []
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(x.shape, generator=generator, device="cpu").to(x) for x in live]
    return torch.autograd.grad(live, leaves, seeds, materialize_grads=True)


def assert_same(compiled, fn, *args, tolerance=None):
    """Calls both on copies of the arguments.

    Compares values, dtypes, shapes, strides, aliasing, the arguments afterwards, and gradients if any flow.
    """
    eager_args, args = copy_arguments(args), copy_arguments(args)
    expected, actual = fn(*eager_args), compiled(*args)
    assert_close(actual, expected, tolerance)
    assert_close(args, eager_args, tolerance, "argument afterwards")
    assert layouts(actual, args) == layouts(expected, eager_args), "strides and aliasing"
    assert_close(gradients(fn, args, actual), gradients(fn, eager_args, expected), tolerance, "gradient")


def compile_whole(fn, *, dynamic=None, **options):
    """One graph, and no fallback unless the options allow it."""
    return torch.compile(
        fn, backend="braze", fullgraph=True, dynamic=dynamic, options={"fallback": False} | options
    )


def check(fn, *args, tolerance=None, dynamic=False, **options):
    """Compiles `fn`, holds it against eager, and returns the metrics of its forward graph.

    The options are Braze's: `reference=True` takes the interpreter, and `fallback=True` allows fallbacks.
    """
    torch.compiler.reset()
    earlier = len(braze.metrics())
    assert_same(compile_whole(fn, dynamic=dynamic, **options), fn, *args, tolerance=tolerance)
    return next(iter(braze.metrics()[earlier:]), None)


def check_calls(fn, calls, **options):
    """Compiles `fn` and holds it against eager on each tuple of arguments, all of which one graph serves."""
    compiled, earlier = compile_whole(fn, **options), len(braze.metrics())
    for args in calls:
        assert_same(compiled, fn, *args)
    assert len(braze.metrics()) == earlier + 1


def kept_bytes(forward, model):
    """The memory that autograd holds after `forward()`, other than the model's own."""
    own = {x.untyped_storage().data_ptr() for x in model.state_dict().values()}
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(storage.nbytes() for address, storage in storages.items() if address not in own)


def call_until_reported(compiled, *args):
    """A GPU reports a bad value on the first call after its kernel has run."""
    compiled(*args)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return compiled(*args)


@contextlib.contextmanager
def compiling_for(targets):
    """Also compiles each graph to objects for these GPUs. Yields how many each target has made."""
    objects, compile_graph = {}, _native.graph_compile

    def compile_for_all(graph, origins, *args):
        result = compile_graph(graph, origins, *args)
        for target in targets:
            sizes = _native.graph_describe(graph, origins, _native.FORM_OBJECTS, target, False)
            objects[target] = objects.get(target, 0) + len(sizes.splitlines())
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "graph_compile", compile_for_all)
        yield objects
