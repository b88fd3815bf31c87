"""Options, metrics, and the ways that torch.compile reaches the backend."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from support import assert_close, assert_same, check, compile_whole, default_device


def double(x):
    return x * 2


def test_import_leaves_torch_alone():
    code = "import sys, braze; assert braze.metrics() == [] and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_modes_are_accepted(mode):
    assert_same(torch.compile(double, backend="braze", mode=mode), double, torch.randn(5))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"frozen": True}}, "'frozen'.*freeze, fallback, reference, target"),
        ({"options": {"freeze": "yes"}}, "'freeze' is True or False, not 'yes'"),
        ({"options": {"target": "vax"}}, "'vax'.*x86-64-v3.*portable"),
        ({"mode": "fastest"}, "'fastest'.*reduce-overhead"),
    ],
)
def test_bad_option_names_the_valid_ones(keywords, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(double, backend="braze", **keywords)(torch.ones(2))


@pytest.mark.cpu_only
def test_portable_target():
    check(lambda x, w: (x @ w).softmax(-1), torch.randn(9, 33), torch.randn(33, 21), target="portable")


def test_metrics_of_a_training_step(graphs):
    check(lambda x: x.sin().sum(), torch.randn(7, requires_grad=True))
    forward, backward = graphs()
    assert (forward.is_forward, backward.is_forward) == (True, False)
    assert (forward.kernels, backward.kernels) == (1, 1)
    assert forward.fallback_ops == backward.fallback_ops == []
    assert list(forward.phase_seconds)[:2] == ["capture", "cut"]
    assert len(forward.phase_seconds) > 2


def test_dump_folder_gets_each_form(tmp_path, dumped):
    check(double, torch.randn(5))
    forms = sorted(path.name.partition(".")[2] for path in tmp_path.iterdir() if path.stat().st_size)
    assert forms == ["ir.txt", "kernels.c", "schedule.txt"]


def test_graph_break(graphs):
    def fn(x):
        y = x.cos()
        return y + 1 if y.sum() > 0 else y * 3

    compiled = torch.compile(fn, backend="braze")
    assert_same(compiled, fn, torch.zeros(4))
    assert_same(compiled, fn, torch.full((4,), 3.0))
    assert len(graphs()) == 3


def test_autocast(reference):
    model = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 8), nn.Softmax(-1))
    with torch.no_grad(), torch.autocast(default_device().type, torch.bfloat16):
        check(model, torch.randn(5, 16), reference=reference)


def test_inference_mode(reference):
    with torch.inference_mode():
        check(
            nn.Sequential(nn.Linear(6, 7), nn.ReLU()), torch.randn(3, 2, 6), freeze=True, reference=reference
        )


def test_tensor_constants(reference):
    check(
        lambda x: (x + torch.tensor([1.0, 2.0, 3.0]), torch.tensor([4, 5])),
        torch.randn(3),
        reference=reference,
    )


def test_writing_to_a_returned_constant_leaves_the_next_call_alone(reference):
    compiled = compile_whole(lambda x: (x + 1, torch.tensor([4, 5])), reference=reference)
    compiled(torch.ones(1))[1].zero_()
    assert compiled(torch.ones(1))[1].tolist() == [4, 5]


def test_no_reference_to_a_tensor_is_kept(reference):
    compiled = compile_whole(double, reference=reference)
    compiled(torch.ones(3))
    x = torch.ones(3)
    watches = weakref.ref(x), weakref.ref(compiled(x))
    del x
    assert [watch() for watch in watches] == [None, None]


def test_garbage_collector_rests_while_dynamo_traces():
    seen = []

    @torch.compiler.assume_constant_result
    def note():
        seen.append(gc.isenabled())

    def fn(x):
        note()
        return x * 2

    compile_whole(double)(torch.ones(2))
    compile_whole(fn)(torch.ones(2))
    torch.compile(lambda x: fn(x), backend="eager")(torch.ones(2))
    assert seen == [False, True]


def test_garbage_collector_is_left_as_it_was():
    check(double, torch.ones(2))
    assert gc.isenabled()


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_any_thread_count(threads, set_threads):
    set_threads(threads)
    check(lambda x, w: (x @ w).tanh().mean(0), torch.randn(300, 200), torch.randn(200, 250) / 14)


def test_many_threads_call_one_model():
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64))
    compiled = compile_whole(model.requires_grad_(False), freeze=True)
    inputs = [torch.randn(48, 64) for _ in range(64)]
    compiled(inputs[0])
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(compiled, inputs)), [model(x) for x in inputs])


def test_wrapper_subclass(reference):
    from torch.testing._internal.two_tensor import TwoTensor

    def fn(pair):
        return pair.mul_(2).sin()

    a, b = torch.randn(4), torch.randn(4)
    pair = TwoTensor(a.clone(), b.clone())
    result = compile_whole(fn, reference=reference)(pair)
    assert_close([result.a, result.b, pair.a, pair.b], [fn(a), fn(b), a, b])


def test_a_call_keeps_nothing_of_its_weights_and_equal_graphs_compile_once(graphs, empty_cache):
    """Hooks that offload weights, such as diffusers', rely on both."""

    class Other(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight, self.bias)

    x = torch.randn(5, 24)
    for layer in (nn.Linear(24, 24), Other(24, 24)):
        compiled = torch.compile(layer.requires_grad_(False), backend="braze")
        for _ in range(5):
            previous = weakref.ref(layer.weight.untyped_storage())
            layer.weight.data = torch.randn(24, 24)
            gc.collect(0)
            assert previous() is None
            torch.testing.assert_close(compiled(x), layer(x))
    assert [record.cache_hit for record in graphs()] == [False, True]
