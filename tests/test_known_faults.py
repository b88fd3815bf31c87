"""Relatives of the programs in programs.py, each of which once went wrong."""

import pytest
import torch
import torch.nn.functional as F

import exported
from braze import _program, backend
from support import assert_same, call_until_reported, check, compile_whole, compiling_for

LAYOUTS = {
    "channels last": lambda: torch.randn(2, 5, 6, 4).permute(0, 3, 1, 2),
    "with gaps": lambda: torch.randn(2, 5, 12, 4).permute(0, 3, 1, 2)[..., ::2],
    "reversed": lambda: torch.randn(6, 5, 4, 2).permute(3, 2, 1, 0),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("layout", "mode"), [("channels last", "dynamic"), ("with gaps", "plain"), ("reversed", "training")]
)
def test_strides_that_tracing_gets_wrong(layout, mode):
    def fn(x, statistics, picks):
        plain = x.detach().contiguous()
        return (
            x.roll(1, 2).roll(1, 3).exp(),
            F.channel_shuffle(x, 2),
            F.logsigmoid(x),
            F.batch_norm(x, statistics, statistics),
            F.one_hot((x > 0).long(), 2),
            x.index_fill(1, picks, 2.0),
            2**x,
            x.xlogy(plain.abs()),
            x.detach() // plain,
            x.copysign(plain),
        )

    x = LAYOUTS[layout]().requires_grad_(mode == "training")
    check(fn, x, torch.rand(4), torch.tensor([1, 0]), dynamic=mode == "dynamic", reference=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_of_indexed_results(dynamic, reference):
    def fn(x, picks):
        return (
            x[:, :, picks],
            x.contiguous()[picks, None, ::2],
            x[..., :1, [0, 1], :],
            x[1, picks[0], ..., None],
            x[:, x[0, :, 0, 0] > -9],
        )

    x, picks = torch.randn(3, 5, 4, 2).permute(3, 1, 2, 0), torch.tensor([[1, 0, 1], [0, 0, 1]]).t()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(fn, x, picks, dynamic=dynamic, reference=reference)


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.cpu_only
def test_a_list_of_indices_stands_for_a_tuple():
    x = torch.randn(4, 3, 2).permute(0, 2, 1)
    check(lambda x, picks: x[[picks, slice(None), picks]], x, torch.tensor([1, 0]), reference=True)


def test_a_scatter_into_a_permuted_input_keeps_its_strides_and_copies_nothing():
    def fn(cache, place, entry):
        cache.index_copy_(1, place, entry)
        # as_strided sends the graph through AOTAutograd.
        return cache * 2, entry.clone().as_strided((2,), (1,))

    cache = torch.randn(4096, 4, 8).transpose(0, 1)
    metrics = check(fn, cache, torch.tensor([5]), torch.randn(4, 1, 8))
    assert metrics.aot_autograd_reason and metrics.scratch_bytes < cache.nbytes


@pytest.mark.parametrize("trains", [False, True])
def test_idle_dropout_returns_its_argument(trains):
    def fn(x):
        y = x.sin()
        F.dropout(y, 0.5, training=False).add_(1)
        return y * 2, F.dropout(x, 0.0)

    check(fn, torch.randn(5, requires_grad=trains))


def test_routines_at_sizes_that_are_differences():
    def fn(x, weight, matrices):
        image = F.conv2d(F.conv2d(x, weight).relu(), weight, padding=1)
        return image, (matrices[:, 3:, 4:].sin() @ matrices[:, 3:, 4:].mT).cos()

    operands = torch.randn(2, 8, 9, 11), torch.randn(8, 8, 3, 3) / 8, torch.randn(2, 6, 7, 40, 33) / 4
    with compiling_for(["sm_90"]):
        check(fn, *(x.requires_grad_() for x in operands), dynamic=True)


@pytest.mark.cpu_only
def test_write_keeps_the_strides_of_a_result():
    def fn(x, picks, given):
        given.masked_fill_(given > 0, 1)
        filled, added, summed = x.t() * 2, x.t() * 3, x * 4
        filled.masked_fill_(filled > 0, 1)
        added.index_add_(0, picks, filled[:2])
        summed.t().cumsum_(0)
        return filled, added, summed, -given

    check(
        fn, torch.randn(4, 5, requires_grad=True), torch.tensor([1, 1]), torch.randn(3, 4).t(), reference=True
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_new_value_of_an_input_with_gaps_has_room(dynamic):
    def fn(a, b):
        a[1:] = a[:-1].clone()
        b[:, :-1] = b[:, 1:] * 2
        return a + b

    check(fn, torch.randn(6, 40)[:, :6], torch.randn(6, 6, 3)[..., 1], dynamic=dynamic)


def test_backward_pass_does_not_read_an_input_that_has_changed():
    def fn(x, y):
        x.copy_(x.flip(0))
        return x.flip(1) * y

    def on_a_copy(fn):
        return lambda x, y: fn(x.clone(), y)

    assert_same(
        on_a_copy(compile_whole(fn)), on_a_copy(fn), *(torch.randn(4, 5, requires_grad=True) for _ in "xy")
    )


@pytest.mark.cpu_only
def test_only_a_fill_may_write_to_an_expanded_tensor():
    check(lambda x: x.fill_(2) + 1, torch.ones(1).expand(5))
    with pytest.raises(RuntimeError, match="more than one element"):
        compile_whole(lambda x: x.mul_(2) + 1)(torch.ones(1).expand(5))


def test_gradient_of_an_output_that_overlaps_itself():
    def fn(x):
        return (x * 2).unfold(0, 3, 1), (x * 3).expand(2, -1)

    check(fn, torch.randn(8, requires_grad=True))


@pytest.mark.cpu_only
def test_depthwise_convolution_with_a_dynamic_number_of_channels():
    def fn(x, weights):
        return F.conv2d(x, weights[: x.shape[1]], groups=x.shape[1])

    check(fn, torch.randn(2, 17, 6, 6)[:, 1:], torch.randn(20, 1, 3, 3), dynamic=True)
    check(lambda x: fn(x[:, 1:], x.view(-1, 1, 3, 3)), torch.randn(2, 17, 6, 6), dynamic=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("outputs", [5, 10])
def test_convolution_that_only_its_dynamic_weights_make_depthwise(outputs):
    x, weights = torch.randn(2, 5, 6, 7), torch.randn(outputs, 1, 3, 3, requires_grad=True)
    torch._dynamo.mark_dynamic(weights, 0)
    check(lambda x, weights: F.conv2d(x, weights, groups=5), x.requires_grad_(), weights)


@pytest.mark.cpu_only
def test_a_dynamic_number_of_narrow_groups_that_is_one():
    def fn(x, weights):
        return F.conv2d(x.view(1, -1, 6, 7), weights.flatten(0, 1), groups=x.shape[0])

    def batch(size):
        return torch.randn(size, 4, 6, 7), torch.randn(size, 4, 4, 3, 3)

    sizes = [{0: torch.export.Dim("batch", min=1, max=9)}] * 2
    exported.check(fn, *batch(3), also=[batch(1), batch(5)], dynamic=sizes)


def test_write_through_windows_keeps_what_lies_between():
    def fn(x, gain):
        x.unfold(1, 2, 3).mul_(2)
        return x * gain

    check(fn, torch.randn(4, 7), torch.randn(7))
    record = check(fn, torch.randn(4, 7), torch.randn(7, requires_grad=True), fallback=True)
    assert record.fallback_ops == ["a write through unfold"]


def test_as_strided_of_a_changed_input_with_gaps():
    def fn(x):
        view = x[1:].as_strided((2, 2), (6, 1))
        x.mul_(2)
        return view + 1

    check(fn, torch.randn(6, 12)[:, :6], fallback=True)


def test_as_strided_with_symbolic_sizes_outside_a_static_input():
    def fn(x, rows):
        return x.as_strided((len(rows), 2), (1, 1), 0) + 1

    x, compiled = torch.randn(12)[3:9], compile_whole(fn, fallback=True, dynamic=None)
    for count in (3, 4, 9):
        assert_same(compiled, fn, x, torch.ones(count))


def returns_a_view(a, b):
    a.neg_()
    return b[:3]


def scales_each(a, b):
    torch._foreach_mul_([a, b], 2.0)
    return a - b


@pytest.mark.parametrize(
    ("fn", "dynamic"), [(returns_a_view, False), (returns_a_view, True), (scales_each, False)]
)
def test_inputs_that_overlap_on_the_first_call(fn, dynamic):
    buffer, compiled = torch.randn(14), compile_whole(fn, dynamic=dynamic, fallback=True)
    assert_same(compiled, fn, buffer[:10], buffer[4:])
    assert_same(compiled, fn, torch.randn(10), torch.randn(10))


def refuse(*_):
    raise backend.UnsupportedError("this graph is left to PyTorch")


def test_overlap_in_a_graph_that_pytorch_runs(monkeypatch):
    def fn(a, b, gain):
        a.neg_()
        return b * gain

    monkeypatch.setattr(_program, "compile_program", refuse)
    buffer, gain, compiled = (
        torch.randn(14),
        torch.randn(10, requires_grad=True),
        compile_whole(fn, fallback=True),
    )
    assert_same(compiled, fn, torch.randn(10), torch.randn(10), gain)
    assert_same(compiled, fn, buffer[:10], buffer[4:], gain)


def test_pytorch_does_not_differentiate_brazes_dropout(monkeypatch):
    q = torch.randn(1, 2, 8, 8, requires_grad=True)
    monkeypatch.setattr(
        backend,
        "compile_aten",
        lambda module, arguments, options, record: (
            _program.compile_aten(module, arguments, options, record)
            if record.is_forward
            else _program._run_in_pytorch(module, set(), record)
        ),
    )
    output = compile_whole(lambda q: F.scaled_dot_product_attention(q, q, q, dropout_p=0.5))(q)
    with pytest.raises(RuntimeError, match="drops other weights"):
        output.sum().backward()


def test_bounds_outside_an_integer_dtype_clamp_nothing(reference):
    def fn(signed, unsigned):
        return (
            signed.clamp(max=1000),
            signed.clamp(-200, 5),
            unsigned.clamp(-5, 5),
            F.hardtanh(signed, -300, 300),
        )

    values = torch.arange(-128, 128, 7)
    actual = compile_whole(fn, reference=reference)(values.to(torch.int8), values.to(torch.uint8))
    # Older releases of PyTorch refuse some of these bounds, and wrap others around.
    assert [x.tolist() for x in actual] == [x.tolist() for x in fn(values, values % 256)]


@pytest.mark.parametrize("fn", [lambda x: x.clamp(min=300), lambda x: x**-1], ids=["clamp", "pow"])
def test_numbers_that_eager_refuses(fn):
    with pytest.raises(RuntimeError):
        call_until_reported(compile_whole(fn), torch.ones(5, dtype=torch.int8))


def test_float64_is_rounded_once(reference):
    """Through float32, each would land on a tie and go down. PyTorch 2.11 still takes that way."""
    dtypes = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float8_e4m3fn: 2**-3}

    def fn(x):
        return [row.to(dtype).float() for row, dtype in zip(x, dtypes, strict=True)]

    rows = [[1 + step / 2 + 2**-40, 1 + step / 2, -1 - step / 2 - 2**-30] * 7 for step in dtypes.values()]
    actual = compile_whole(fn, reference=reference)(torch.tensor(rows, dtype=torch.float64))
    assert [x.tolist() for x in actual] == [[1 + step, 1, -1 - step] * 7 for step in dtypes.values()]


@pytest.mark.cpu_only
def test_alpha_of_zero_hides_nan():
    check(lambda bias, x: torch.addmm(bias, x, x, alpha=0), torch.randn(9, 9), torch.full((9, 9), torch.nan))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn", [lambda x, i: x[i - 1][0] * 2, lambda x, i: (x // i)[:1] + 1], ids=["index", "divisor"]
)
def test_bad_value_in_a_part_that_is_sliced_away(fn, dynamic):
    compiled, x = compile_whole(fn, dynamic=dynamic), torch.arange(5)
    assert_same(compiled, fn, x, torch.tensor([1, 2, 3, 4, 5]))
    with pytest.raises((IndexError, RuntimeError)):
        call_until_reported(compiled, x, torch.tensor([1, 2, 3, 9, 0]))


def test_huge_scores_outweigh_a_finite_mask():
    def fn(q, k, v):
        later = torch.arange(6) > torch.arange(6)[:, None]
        return F.scaled_dot_product_attention(q * 1e3, k * 1e3, v, torch.where(later, -1e5, 0.0))

    check(fn, *(torch.randn(1, 2, 6, 16) for _ in range(3)))
