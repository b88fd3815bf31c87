"""Branches and loops, under torch.compile and in packages."""

import copy
import io

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch._higher_order_ops.associative_scan import associative_scan

import braze
import exported
from exported import both_dialects, each_of
from operators import grid
from packages import braze_command
from support import assert_close, assert_same, check_calls, compile_whole, needs_gpu

T = torch.tensor


def branches(x, i):
    shared = x.exp()

    def inside(x):
        return torch.cond(i.sum() > 0, lambda: x[i] * shared[0], lambda: (12 // (i + 1)) + shared[:2])

    picked = torch.cond(x.sum() > 0, inside, lambda x: -i.float(), (x,))
    uneven = torch.cond(x[0] > 0, lambda: x[x > 0].sin(), lambda: x[:3].sin())
    return picked, uneven, x.sin() + shared


def loops(x, limit):
    weight = x.t() @ x / 9

    def inner(count, y):
        return count + 1, y + y[y > 0].sum() / 50

    def body(count, a, b):
        _, b = while_loop(lambda k, y: k < count, inner, (torch.zeros_like(count), b))
        return count + 1, torch.cond(count % 2 == 0, lambda: (b @ weight).tanh(), lambda: b / 2), a.clone()

    return while_loop(lambda count, a, b: count < limit, body, (torch.zeros_like(limit), x + 1, x * 2))


def scans(x):
    last, steps = scan(lambda total, row: (total * 0.5 + row, (total @ row).sin()), x[0] * 2, x)
    return last, steps, map_rows(lambda row, bias: row.softmax(0) + bias, x, last)


def recurrence(x):
    return associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x.sigmoid(), x), 0)


X = grid(5).abs()
CASES = {
    branches: [(X, T([1, 3])), (-X, T([9, 9])), (X, T([-9, 0])), (X - 0.3, T([2, -1]))],
    loops: [(grid(4, 3), T(limit)) for limit in (3, 0, 1, 6)],
    recurrence: [(grid(6, 3),)],
    scans: [(grid(7, 3),), (grid(7, 3).abs(),)],
}


@each_of(CASES, branches)
def test_compiled(fn):
    check_calls(fn, CASES[fn])


@each_of(CASES, scans)
@pytest.mark.cpu_only
def test_interpreted(fn):
    check_calls(fn, CASES[fn], reference=True)


@each_of(CASES, loops)
@both_dialects
def test_packaged(fn, decompose):
    exported.check(fn, *CASES[fn][0], also=CASES[fn][1:], decompose=decompose)


@pytest.mark.slow
def test_carried_integers(reference):
    def fn(x, limit):
        def body(step, total, y):
            return step + 1, total + step, y + x[step % 4]

        step, total, y = while_loop(lambda step, total, y: y.sum() < limit, body, (0, 5, x[0] * 0))
        return y, total, step + torch.cond(limit > 20, lambda: 7, lambda: 1)

    compiled = compile_whole(fn, reference=reference)
    for limit in (10.0, -1.0, 300.0):
        assert_same(compiled, fn, grid(4, 3).abs(), T(limit))


@pytest.mark.slow
def test_gradients():
    def fn(x, limit):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x, (x,))
        return while_loop(lambda k, y: k < limit, lambda k, y: (k + 1, y.tanh() * x), (limit * 0, y))[1]

    compiled = compile_whole(fn)
    for x, limit in [(X, 3), (-X, 1)]:
        assert_same(compiled, fn, x.clone().requires_grad_(), T(limit))


@pytest.mark.slow
def test_gradients_of_scans():
    assert_same(compile_whole(scans, dynamic=True), scans, grid(7, 3).requires_grad_())


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 64)
        self.table = nn.Parameter(grid(3, 64))
        self.register_buffer("total", torch.zeros(64))
        self.requires_grad_(False)

    def forward(self, x, limit):
        def fails_if_taken():
            return self.table[torch.full((64,), 7)]

        def body(count, y):
            y = torch.cond(count > 0, lambda: self.first(y), lambda: self.second(self.first(y)))
            return count + 1, y + self.total

        y = while_loop(lambda count, y: count < limit, body, (limit * 0, x))[1]
        self.total.add_(1)
        return torch.cond(limit > 9, fails_if_taken, lambda: y * 2)


@pytest.mark.slow
def test_frozen_weights_state_and_errors():
    eager, model = Experts(), Experts()
    model.load_state_dict(eager.state_dict())
    compiled = compile_whole(model, freeze=True)
    with torch.no_grad():
        for limit in (3, 0, 2):
            torch.testing.assert_close(compiled(grid(64, 64), T(limit)), eager(grid(64, 64), T(limit)))
        with pytest.raises(IndexError, match="test_control_flow"):
            compiled(grid(64, 64), T(10))


class Heads(nn.Module):
    """Products that are large enough for a GPU's library, and that would be merged but for the branches."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(3)).requires_grad_(False)

    def forward(self, x, limit):
        def body(count, y):
            y = torch.cond(count > 1, lambda: self.layers[0](y), lambda: self.layers[1](y)) + self.layers[2](
                y
            )
            rows = y[y[:, 0] > 0]
            return count + 1, y.tanh() + self.layers[0](rows).sum(0) / 100

        return while_loop(lambda count, y: count < limit, body, (limit * 0, x))


@pytest.mark.slow
@torch.no_grad()
def test_products_whose_sizes_change_between_trips():
    model = Heads()
    compiled = compile_whole(model, freeze=True)
    for limit in (4, 1, 4, 4, 0, 4):
        assert_same(compiled, model, grid(200, 256), T(limit))


def test_streamed_weights(tmp_path):
    eager, x = Experts(), grid(64, 64)
    path = braze.package(exported.export(eager, x, T(2)), tmp_path / "model.brz")
    for budget in (None, 20_000):
        model, twin = braze.load(path, weight_budget=budget), copy.deepcopy(eager)
        for limit in (3, 0, 1, 2):
            exported.assert_same_call(model, twin, x, T(limit))


def test_loops_compile_for_a_gpu():
    braze.package(exported.export(loops, *CASES[loops][0]), io.BytesIO(), targets="sm_90")


@needs_gpu
def test_a_cuda_graph_cannot_capture_a_loop():
    compiled, args = compile_whole(loops), [x.cuda() for x in CASES[loops][0]]
    expected = compiled(*args)
    with pytest.raises(RuntimeError, match="cannot capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        compiled(*args)
    assert_close(compiled(*args), expected, 0)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="PyTorch refuses such a branch")
def test_branch_that_writes_outside_itself():
    def fn(x, y):
        with torch.no_grad():
            return torch.cond(x.sum() > 0, lambda y: y.add_(1) * 2, lambda y: y * 3, (y,))

    exported.check(fn, X, grid(3), also=[(-X, grid(3))])


def test_running_statistics_from_outside(tmp_path):
    def normalize(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance, training=True)

    def branch(x, mean, variance):
        before = mean.clone()
        return torch.cond(x.sum() > 0, normalize, lambda x, *_: x * 2, (x, mean, variance)), mean - before

    def loop(x, mean, variance):
        return while_loop(lambda x: x.sum() > 1, lambda x: (normalize(x, mean, variance),), (x,))

    x, statistics = grid(4, 3).abs(), (torch.full((3,), 5.0), torch.ones(3))
    exported.check(branch, x, *statistics, also=[(-x, *statistics)])
    torch.export.save(exported.export(loop, x, *statistics), tmp_path / "loop.pt2")
    refusal = braze_command("compile", tmp_path / "loop.pt2", "-o", tmp_path / "loop.brz", status=1)
    assert "changes a tensor from outside its branch or loop" in refusal
    with pytest.raises(RuntimeError, match="changes a tensor from outside its branch or loop"):
        braze.package(exported.export(loop, x, *statistics), tmp_path / "loop.brz")


@pytest.mark.slow
def test_each_trip_draws_other_numbers():
    rows = compile_whole(lambda x: map_rows(lambda row: torch.rand_like(row), x))(torch.ones(5, 40))
    assert rows.unique().numel() > 190


@pytest.mark.slow
def test_fallback_in_a_loop(graphs, reference):
    def fn(x, limit):
        def body(count, y):
            return count + 1, torch.fft.ifft(torch.fft.fft(y) * count.item()).real + 1

        return while_loop(lambda count, y: count < limit, body, (limit * 0, x))

    compiled = compile_whole(fn, fallback=True, reference=reference)
    for limit in (3, 0):
        assert_same(compiled, fn, X, T(limit))
    assert not any("while_loop" in name for name in graphs()[0].fallback_ops)


@pytest.mark.slow
@pytest.mark.cpu_only
def test_the_profile_counts_the_steps_that_run(short_profiles):
    def fn(x, limit):
        def body(count, y):
            return count + 1, torch.cond(count < 3, lambda: y @ x, lambda: y + 1)

        return while_loop(lambda count, y: count < limit, body, (limit * 0, x * 2))

    steps = braze.profile(compile_whole(fn), grid(8, 8), T(5)).steps
    assert [step.flops for step in steps if step.kind == "matmul"] == [3 * 2 * 8**3]
