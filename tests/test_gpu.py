"""What is special about running on a GPU. The other tests run there with `--device cuda`."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from braze._torch_observe import PROFILER_IS_ON, profiler_state
from support import assert_close, assert_same, call_until_reported, check, compile_whole, needs_gpu

pytestmark = [needs_gpu, pytest.mark.usefixtures("no_gradients")]


def on_gpu(*shape):
    return torch.randn(shape, device="cuda")


def on_cpu(*shape):
    return torch.randn(shape, device="cpu")


def kernels_only(x):
    for dim in (0, 1, 0, 1):
        x = x.softmax(dim).flip(1 - dim) * 40
    return x


class Block(nn.Module):
    """Generated kernels with library calls between them."""

    def __init__(self, ends_in_library=False):
        super().__init__()
        layers = [nn.LayerNorm(64), nn.Linear(64, 128), nn.LayerNorm(128), nn.Linear(128, 64)]
        self.layers = nn.Sequential(*layers, *([] if ends_in_library else [nn.LayerNorm(64)])).cuda()

    def forward(self, x):
        return self.layers(x)


MODELS = {"kernels": lambda: kernels_only, "libraries": Block, "library_last": lambda: Block(True)}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def hold_up():
    """Keeps the current stream busy for some tens of milliseconds."""
    torch.cuda._sleep(100_000_000)


def allocated():
    gc.collect()
    return torch.cuda.memory_allocated()


def driver_calls(fn):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        # Braze would otherwise launch each step by itself, to name it in the profile.
        profiler_state[PROFILER_IS_ON] = False
        fn()
    return [event.name for event in profile.events() if event.name.startswith("cu")]


# Replay


@every_model
def test_steady_calls_replay_a_graph(make):
    compiled, x = compile_whole(make()), on_gpu(48, 64)
    for _ in range(6):
        compiled(x)
    steady = driver_calls(lambda: compiled(x))
    with torch.cuda.stream(torch.cuda.Stream()):
        unfamiliar = driver_calls(lambda: compiled(x))
    assert sum("LaunchKernel" in name for name in unfamiliar) >= 3
    assert sum("LaunchKernel" in name for name in steady) <= 1
    assert not [name for name in steady if "Memcpy" in name or "StreamSynchronize" in name]


@every_model
def test_results_outlive_later_calls(make):
    model, inputs = make(), [on_gpu(48, 64) for _ in range(30)]
    compiled = compile_whole(model)
    compiled(inputs[0])
    hold_up()
    assert_close([compiled(x) for x in inputs], [model(x) for x in inputs])


@every_model
def test_addresses_that_come_and_go(make):
    model = make()
    compiled, inputs, clutter = compile_whole(model), [on_gpu(48, 64) for _ in range(3)], []
    for turn in range(60):
        x = inputs[turn // 4 % 3].normal_()
        if turn % 7 == 0:
            clutter = [on_gpu(turn + 1, 512) for _ in range(len(clutter) % 5 + 1)]
        if turn % 20 == 19:
            torch.cuda.empty_cache()
        assert_close(compiled(x), model(x))


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_that_move(freeze):
    model, x, old = Block(), on_gpu(48, 64), []
    compiled = compile_whole(model, freeze=freeze)
    for parameter in model.parameters():
        for _ in range(4):
            assert_close(compiled(x), model(x))
        old.append(parameter.data)
        parameter.data = parameter.data + torch.randn_like(parameter) / 8
    assert_close(compiled(x), model(x))


def test_one_program_for_more_layers_than_it_keeps_graphs(graphs):
    compiled, x = compile_whole(lambda block, x: block(x)), on_gpu(48, 64)
    blocks = [Block() for _ in range(140)]
    for _ in range(4):
        assert_close([compiled(block, x) for block in blocks], [block(x) for block in blocks])
    assert len(graphs()) == 1


def test_sizes_and_numbers_that_alternate(module_floats):
    model = Block()

    def fn(x, shift):
        return model(x) + shift

    compiled, buffer = compile_whole(fn, dynamic=True), on_gpu(90, 64)
    for rows, shift in [(48, 2), (90, 2), (48, 3), (17, 2)] * 4:
        assert_close(compiled(buffer[:rows], shift), fn(buffer[:rows], shift))


def test_state_is_updated_once_for_each_call():
    def step(state, count):
        count += 1
        state.copy_(kernels_only(state) / 40 + count)

    compiled, state, count = compile_whole(step), on_gpu(48, 64), torch.zeros((), device="cuda")
    expected = [state.clone(), count.clone()]
    for _ in range(10):
        compiled(state, count)
        step(*expected)
    assert_close([state, count], expected)


def test_replay_around_a_fallback():
    block = Block()

    def fn(x):
        return block(torch.fft.fft(block(x)).real / 8)

    compiled = compile_whole(fn, fallback=True)
    for _ in range(8):
        assert_same(compiled, fn, on_gpu(48, 64))


def test_training_steps():
    model, x = Block(True), on_gpu(48, 64)
    compiled = compile_whole(model)
    with torch.enable_grad():
        for _ in range(8):
            x.normal_()
            assert_close(
                *[
                    torch.autograd.grad(fn(x).square().mean(), list(model.parameters()))
                    for fn in (compiled, model)
                ]
            )


# Streams, captures and threads


@pytest.mark.parametrize("freeze", [False, True])
def test_work_goes_to_the_current_stream(freeze):
    model, source = Block(), on_gpu(48, 64)
    compiled, expected = compile_whole(model, freeze=freeze), model(source)
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 4:
        with torch.cuda.stream(stream):
            x = torch.zeros_like(source)
            hold_up()
            assert_close(compiled(x.copy_(source)), expected)


def test_steady_calls_do_not_wait():
    def fn(table, index, scale):
        return table[index] * scale

    compiled, args = compile_whole(fn), (on_gpu(9, 8), torch.arange(4, device="cuda"), on_cpu())
    for _ in range(3):
        compiled(*args)
    busy = torch.cuda.Event()
    for _ in range(20):
        hold_up()
    busy.record()
    compiled(*args)
    assert not busy.query()


@every_model
def test_capture_by_the_caller(make):
    model, x, graph = make(), on_gpu(48, 64), torch.cuda.CUDAGraph()
    compiled = compile_whole(model, freeze=True)
    for _ in range(4):
        compiled(x)
    with torch.cuda.graph(graph):
        y = compiled(x)
    for _ in range(3):
        x.normal_()
        compiled(on_gpu(48, 64))
        graph.replay()
        assert_close(y, model(x))


def test_many_threads_call_one_model():
    model = Block().requires_grad_(False)
    compiled, inputs = compile_whole(model, freeze=True), [on_gpu(48, 64) for _ in range(8)]

    @torch.no_grad()
    def work(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = []
            for _ in range(20):
                results.append(compiled(x))
                torch.cuda.synchronize()
            return results

    with ThreadPoolExecutor(8) as pool:
        pool.submit(work, inputs[0]).result()
        assert_close(list(pool.map(work, inputs)), [[model(x)] * 20 for x in inputs])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_other_gpus():
    check(kernels_only, on_gpu(48, 64).to("cuda:1"))
    check(lambda x: (x + 1).to("cuda:1") * 2, on_gpu(5), fallback=True)
    assert torch.cuda.current_device() == 0


# Both devices in one graph


@pytest.mark.parametrize(
    "fn",
    [
        lambda g, c: g * c[0, 0] + c.sum(),
        lambda g, c: g + c.cuda(),
        lambda g, c: (g + 1, c * 2),
        lambda g, c: ((y := (g * 2).cpu() + c), y[1:], y.t()),
        lambda g, c: (g + 1, c, c[1:]),
        lambda g, c: (c.add_(g.cpu()), g.sin()),
        lambda g, c: g.copy_(c),
        lambda g, c: g[torch.tensor([2, 0], device="cpu")] + torch.tensor(3.0, device="cpu"),
        lambda g, c: g.cpu(),
        lambda g, c: c.cuda(),
        lambda g, c: torch.arange(7, device="cuda") * 2,
    ],
    ids=[
        "scalars",
        "upload",
        "apart",
        "views",
        "input_views",
        "mutated",
        "copy",
        "constants",
        "only_down",
        "only_up",
        "from_nothing",
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_mixed_devices(fn, dynamic):
    check(fn, on_gpu(3, 4), on_cpu(4, 8)[1:, ::2], dynamic=dynamic)


def test_cpu_scalar_changes_between_replays():
    def fn(x, scale):
        return kernels_only(x * scale)

    compiled, x = compile_whole(fn), on_gpu(48, 64)
    for _ in range(8):
        assert_same(compiled, fn, x, on_cpu())


def test_pinned_input_may_change_right_after_the_call():
    compiled, x = compile_whole(lambda x: x.cuda() + 1), torch.zeros(1000, device="cpu").pin_memory()
    compiled(x)
    hold_up()
    y = compiled(x)
    x.fill_(5)
    assert (y == 1).all()


def test_fallback_gets_operands_on_their_own_devices():
    @torch.library.custom_op("braze_test::cross", mutates_args=())
    def cross(g: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        assert g.is_cuda and c.is_cpu
        return g.cpu() + c, c.cuda() * g

    cross.register_fake(lambda g, c: (torch.empty_like(c), torch.empty_like(g)))

    def fn(g, c):
        first, second = cross(g + 1, c)
        return first, *cross(second, first * 2)

    check(fn, on_gpu(3, 4), on_cpu(3, 4), fallback=True)


def test_cpu_inputs_that_overlap():
    def fn(g, head, tail):
        head.neg_()
        return g + tail.cuda()

    compiled, buffer = compile_whole(fn, fallback=True), on_cpu(14)
    assert_same(compiled, fn, on_gpu(10), on_cpu(10), on_cpu(10))
    assert_same(compiled, fn, on_gpu(10), buffer[:10], buffer[4:])


def test_gradient_crosses_devices():
    with torch.enable_grad():
        check(
            lambda g, c: (g * c.cuda()).sum(1).cpu(),
            on_gpu(3, 4).requires_grad_(),
            on_cpu(3, 4).requires_grad_(),
        )


# Alignment


@every_model
def test_misaligned_input_on_a_later_call(make):
    model, buffer = make(), on_gpu(48 * 64 + 8)
    compiled = compile_whole(model)
    for start in [0, 0, 0, 1, 1, 1, 2, 4, 3, 0]:
        assert_same(compiled, model, buffer[start : start + 48 * 64].view(48, 64))


def test_misaligned_operands_of_a_library():
    check(torch.mm, on_gpu(64 * 64 + 1)[1:].view(64, 64), on_gpu(64 * 64 + 3)[3:].view(64, 64))


def test_misaligned_input_is_written_and_viewed():
    check(lambda x: (x.mul_(2)[1:], torch.fft.fft(x)), on_gpu(65)[1:], fallback=True)


@pytest.mark.parametrize("start", [0, 1])
def test_writes_to_columns_of_one_matrix(start):
    def fn(left, right):
        left.add_(1)
        right.mul_(2)

    compiled, matrix = compile_whole(fn), on_gpu(5, 8)
    expected = matrix.clone()
    compiled(on_gpu(5, 8)[:, :3], on_gpu(5, 8)[:, :3])
    for run, x in [(compiled, matrix), (fn, expected)]:
        run(x[:, start : start + 3], x[:, 5:])
    assert_close(matrix, expected)


# Failures


def look_up(table, index):
    return kernels_only(table[index])


def indices(last):
    return torch.tensor([0] * 47 + [last], device="cuda")


def test_bad_index_in_a_first_call_is_raised_by_it():
    with pytest.raises(IndexError, match=r"test_gpu.py:\d+"):
        compile_whole(look_up)(on_gpu(9, 64), indices(9))


def test_bad_index_in_a_replay():
    compiled, table, index = compile_whole(look_up), on_gpu(9, 64), indices(0)
    for last in [1, 2, 3, 2**40, 4, -10, 5]:
        index[-1] = last
        with (
            contextlib.nullcontext() if 0 <= last < 9 else pytest.raises(IndexError, match=r"test_gpu.py:\d+")
        ):
            assert_close(call_until_reported(compiled, table, index), look_up(table, index))


@pytest.mark.parametrize("destroy", [False, True])
def test_bad_index_is_raised_by_another_program(destroy):
    compiled, other, table = compile_whole(look_up), compile_whole(kernels_only), on_gpu(9, 64)
    compiled(table, indices(1))
    other(table)
    compiled(table, indices(9))
    if destroy:
        torch.compiler.reset()
        gc.collect()
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match=r"earlier call.*out of range"):
        other(table)
    assert_same(other, kernels_only, table)


@contextlib.contextmanager
def memory_limit(spare_bytes):
    """As on a card with only so much left, without taking memory from other processes."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + spare_bytes) / torch.cuda.mem_get_info()[1]
    )
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("reduce", [False, True], ids=["output", "scratch"])
def test_out_of_memory_leaks_nothing(reduce):
    def fn(x, n):
        wide = x.softmax(1).cumsum(1).expand(n, 64).cumsum(0)
        return wide.cumsum(1).amax() if reduce else wide

    compiled, x = compile_whole(fn, dynamic=True), on_gpu(1, 64)
    assert_same(compiled, fn, x, 5)
    before = allocated()
    with memory_limit(64 << 20), pytest.raises(torch.OutOfMemoryError):
        compiled(x, 1 << 22)
    assert allocated() == before
    assert_same(compiled, fn, x, 6)


def test_compiles_on_a_nearly_full_card():
    x, weight = on_gpu(256, 1000).bfloat16() / 32, on_gpu(5027, 1000).bfloat16()
    expected = F.linear(x, weight).softmax(-1)
    with memory_limit(48 << 20):
        actual = compile_whole(lambda x, w: F.linear(x, w).softmax(-1))(x, weight)
    assert_close(actual * 100, expected * 100)


def test_memory_goes_back_to_pytorch():
    compiled, x = compile_whole(lambda block, x: block(x), freeze=True), on_gpu(48, 64)
    first = Block()
    compiled(first, x)
    before = allocated()
    for _ in range(3):
        block = Block()
        for _ in range(4):
            compiled(block, x)
        del block
    assert allocated() == before


# Settings


@pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0), reason="no TF32"
)
@pytest.mark.parametrize(
    ("fn", "shapes", "backend"),
    [
        (lambda a, b: a @ b, [(512, 512), (512, 512)], torch.backends.cuda.matmul),
        (lambda x, w: F.conv2d(x, w), [(8, 64, 32, 32), (64, 64, 3, 3)], torch.backends.cudnn),
    ],
    ids=["matmul", "convolution"],
)
def test_tf32_follows_pytorch(fn, shapes, backend, monkeypatch):
    compiled, args = compile_whole(fn), [on_gpu(*shape) for shape in shapes]
    exact = fn(*[x.double() for x in args])
    for allowed in (False, True, False):
        monkeypatch.setattr(backend, "allow_tf32", allowed)
        assert ((compiled(*args) - exact).abs().max() > 2e-3) == allowed


def test_deterministic_algorithms():
    def fn(x, index, rows):
        return x.index_add(0, index, rows)

    args = on_gpu(4, 32), torch.randint(4, (5000,), device="cuda"), on_gpu(5000, 32)
    torch.use_deterministic_algorithms(True)
    try:
        compiled = compile_whole(fn, fallback=True)
        results = [compiled(*args) for _ in range(8)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(result, results[0]) for result in results)
    assert_close(results[0], fn(*args), 1e-3)
