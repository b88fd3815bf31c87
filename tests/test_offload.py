"""braze.offload. On the CPU it makes the same plan and the same copies as for a GPU."""

import copy
import gc
import re
import threading

import pytest
import torch
from torch import nn

import braze
from braze import _native
from braze._torch_offload import is_offloaded, usage
from support import assert_close, compile_whole, default_device, needs_gpu

WIDTH = 128
LAYER_BYTES = 4 * WIDTH * WIDTH


def layers(count=12, width=WIDTH):
    blocks = [nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(count)]
    return nn.Sequential(*blocks).requires_grad_(False)


def offloaded(model, budget=4 * LAYER_BYTES):
    return braze.offload(copy.deepcopy(model), device=default_device(), budget=budget)


def assert_streams(model, budget=4 * LAYER_BYTES):
    ring, resident, streamed = usage(model)
    assert streamed > 0 and 0 < ring + resident <= budget


def test_one_graph_gives_the_resident_result_at_any_budget(graphs):
    model, x = layers(), torch.randn(32, WIDTH)
    expected = compile_whole(model)(x)
    for budget in (2 * LAYER_BYTES, 5 * LAYER_BYTES, "1GiB"):
        twin = offloaded(model, budget)
        compiled = compile_whole(twin)
        for _ in range(4):
            assert torch.equal(compiled(x), expected)
        if budget == "1GiB":
            assert usage(twin) == (0, sum(weight.nbytes for weight in model.parameters()), 0)
        else:
            assert_streams(twin, budget)
    assert len(graphs()) == 1


def test_the_module_stays_an_ordinary_one(tmp_path):
    model, x = layers(3), torch.randn(4, WIDTH)
    model[2][0].weight = model[0][0].weight
    model.register_buffer("halves", torch.arange(8.0)[1::2])
    model.register_buffer("nothing", torch.empty(0))
    twin = offloaded(model)
    assert twin[2][0].weight is twin[0][0].weight
    assert twin.to(default_device()) is twin and all(map(is_offloaded, twin.parameters()))
    assert_close(twin(x), model(x))
    torch.save(twin.state_dict(), tmp_path / "weights.pt")
    assert_close(dict(torch.load(tmp_path / "weights.pt")), dict(model.state_dict()), tolerance=0)
    weight = twin[0][0].weight.detach()
    del twin
    gc.collect()
    assert torch.equal(weight, model[0][0].weight)


def test_a_small_budget_names_the_smallest_that_works():
    model, x = layers(4), torch.randn(32, WIDTH)
    with pytest.raises(ValueError, match="smallest that works") as error:
        compile_whole(offloaded(model, 0))(x)
    smallest = int(re.search(r"\d+", str(error.value))[0])
    with pytest.raises(ValueError, match=str(smallest)):
        compile_whole(offloaded(model, smallest - 1))(x)
    assert_close(compile_whole(offloaded(model, smallest))(x), model(x))


@pytest.mark.parametrize("freeze", [False, True])
def test_edits_show_in_the_next_call(freeze):
    model, x = layers(6), torch.randn(32, WIDTH)
    twin, other = offloaded(model), layers(6).state_dict()
    compiled = compile_whole(twin, freeze=freeze)
    edits = [
        lambda m: None,
        lambda m: m.load_state_dict(other),
        lambda m: [block[0].weight[40, 40:50].fill_(3) for block in m],
        lambda m: [block[0].weight.data.add_(0.01 * x[0]) for block in m],
        lambda m: setattr(m[1][0].weight, "data", m[0][0].weight * 2),
    ]
    for edit in edits:
        edit(model), edit(twin)
        assert_close(compiled(x), model(x))
    assert_streams(twin)


def test_int8_weights_travel_as_int8():
    quantization = pytest.importorskip("torchao.quantization")
    model, x = layers(8), torch.randn(32, WIDTH)
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig(set_inductor_config=False))
    twin = offloaded(model, LAYER_BYTES)
    assert_close(twin(x), model(x))
    expected, compiled = compile_whole(model)(x), compile_whole(twin)
    assert torch.equal(compiled(x), expected) and torch.equal(compiled(x), expected)
    assert_streams(twin, LAYER_BYTES)
    assert usage(twin).streamed < 8 * LAYER_BYTES / 3


class Block(nn.Sequential):
    """In torch 2.11, `compile` does nothing for a module whose forward is PyTorch's own."""

    def forward(self, x):
        return super().forward(x)


def test_graphs_share_one_budget(graphs):
    model = nn.Sequential(*(Block(*layer) for layer in layers()))
    twin = offloaded(model)
    for block in twin:
        block.compile(backend="braze", fullgraph=True)
    for rows in (32, 32, 32, 48, 32, 7):
        x = torch.randn(rows, WIDTH)
        assert_close(twin(x), model(x))
    assert len(graphs()) <= 2
    assert_streams(twin)


def test_one_graph_reads_two_modules_around_a_fallback():
    first, second, x = layers(4), layers(4), torch.randn(32, WIDTH)

    def chain(first, second, x):
        return second(torch.linalg.solve_triangular(first[0][0].weight[:32, :32].exp(), first(x), upper=True))

    twins = offloaded(first, 2 * LAYER_BYTES), offloaded(second, 2 * LAYER_BYTES)
    compiled = compile_whole(chain, fallback=True)
    for _ in range(3):
        assert_close(compiled(*twins, x), chain(first, second, x), tolerance=1e-3)
    for twin in twins:
        assert_streams(twin, 2 * LAYER_BYTES)


def test_a_table_is_looked_up_in_place_and_a_bad_index_leaves_the_next_call_right():
    model = nn.Sequential(nn.Embedding(8192, WIDTH), layers(6)).requires_grad_(False)
    compiled, tokens = compile_whole(offloaded(model)), torch.randint(8192, (32,))
    with pytest.raises(IndexError):
        compiled(tokens + 8192)
    assert_close(compiled(tokens), model(tokens))


@pytest.mark.slow
def test_training_follows_eager():
    model = nn.Sequential(layers(3), nn.BatchNorm1d(WIDTH)).requires_grad_()
    twin, x = offloaded(model, 2 * LAYER_BYTES), torch.randn(32, WIDTH)
    for module, function in (model, model), (twin, compile_whole(twin, fallback=True)):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (function(x) - x).square().mean().backward()
            optimizer.step()
    assert_close(dict(twin.state_dict()), dict(model.state_dict()), tolerance=1e-3)


def test_threads_take_turns():
    model, x = layers(6), torch.randn(32, WIDTH)
    compiled, results = compile_whole(offloaded(model)), []
    expected = compiled(x)

    def call():
        with torch.cuda.stream(torch.cuda.Stream() if x.is_cuda else None):
            results.extend([torch.equal(compiled(x), expected) for _ in range(20)])

    assert_close(expected, model(x))
    threads = [threading.Thread(target=call) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 60


def test_a_failure_to_pin_leaves_the_module_as_it_was(monkeypatch):
    model, allocate, sizes = layers(3), _native.offload_allocate, []
    before = copy.deepcopy(dict(model.state_dict()))

    def allocate_some(offload, size):
        sizes.append(size)
        return allocate(offload, size if len(sizes) < 6 else 1 << 60)

    monkeypatch.setattr(_native, "offload_allocate", allocate_some)
    with pytest.raises(RuntimeError, match="memory"):
        braze.offload(model, device=default_device(), budget="1MiB")
    assert not any(map(is_offloaded, model.parameters()))
    assert_close(dict(model.state_dict()), before, tolerance=0)


def test_wrong_arguments_are_named():
    for budget in ("", "GiB", "-1", "1 GiBs", "1.2.3", "1e9", "99999999TiB", "2 G B", -1, float("nan")):
        with pytest.raises(ValueError, match="bytes"):
            braze.offload(layers(1), device="cpu", budget=budget)
    with pytest.raises(TypeError, match="budget"):
        braze.offload(layers(1), device="cpu", budget=None)
    with pytest.raises(TypeError, match="Module"):
        braze.offload(len, device="cpu", budget=1)
    with pytest.raises(ValueError, match="meta"):
        braze.offload(layers(1), device="meta", budget=1)
    with pytest.raises(ValueError, match=r"0\.0\.weight"):
        braze.offload(layers(1).to("meta"), device="cpu", budget=1)
    sizes = {"4096": 4096, "12 B": 12, "1.5GB": 15 * 10**8, " 2 gib ": 2 << 30, "3M": 3 << 20, ".5KiB": 512}
    assert {text: _native.parse_bytes(text) for text in sizes} == sizes


@needs_gpu
def test_the_gpu_holds_no_more_than_the_budget_and_gets_it_back():
    def held():
        gc.collect()
        return torch.cuda.memory_stats()["requested_bytes.all.current"]

    resident, budget = layers(16, 1024).cuda(), 16 << 20
    model, x = copy.deepcopy(resident).cpu(), torch.randn(64, 1024, device="cuda")
    expected = compile_whole(resident)(x)
    before = held()
    compiled = compile_whole(braze.offload(model, device="cuda", budget=budget))
    assert held() == before
    for _ in range(20):
        assert torch.equal(compiled(x), expected)
    assert budget / 2 < held() - before <= budget
    model.cpu()
    assert held() == before
