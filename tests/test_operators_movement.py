"""Operators that move elements: views, joins, padding, gathers and scatters."""

import pytest
import torch
import torch.nn.functional as F

from operators import dtypes, every_path, sample, static_paths, strided
from support import assert_same, check, compile_whole


def views(x):
    return (
        x.reshape(-1),
        x.reshape(2, 3, -1),
        x.flatten(1),
        x.reshape(7, -1),
        x[:, None].squeeze(1),
        x[:1].squeeze(),
        *(x.permute(2, 0, 1), x.mT, x[0].t(), x[-1, 2], x[..., -1], x[1:, ::2, -3:], x[:, -99:99], x[:, 4:2]),
        x[:, :1].expand(2, -1, 3, -1),
        x.diagonal(1, 2, 0),
        x.diagonal(-2, 1, 2),
        x.unfold(2, 3, 2),
        x[0, 0, 0],
        *(*x.split(4), *x.split([1, 4], 1), *x[:, :2].unbind(1), x[: x.shape[0] - 2], x.narrow(2, 1, 3)),
    )


@every_path
def test_views_as_operands(path):
    check(lambda x: [view + 1 for view in views(x)], strided(6, 5, 7), **path)


@every_path
def test_views_as_outputs(path):
    check(lambda x: views(x + 1), sample(6, 5, 7), **path)


@every_path
def test_rearranging(path):
    def fn(x):
        return (
            x.flip(0, 3),
            x.roll(2, 1),
            x.roll((-1, 9), (2, 3)),
            x.roll(5),
            x.repeat(2, 1, 2, 1, 3),
            x[0, 0, 0, 0].flip(0),
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x, 2),
            F.channel_shuffle(x, 4),
            x.repeat_interleave(2, 1),
            F.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2)),
            F.unfold(x[0], 2),
            x.contiguous(memory_format=torch.channels_last),
        )

    check(fn, sample(3, 8, 4, 6), **path)


@static_paths
def test_reinterpreting_bits(path):
    def fn(x):
        return [x.view(t) ^ 1 for t in (torch.int32, torch.uint8, torch.int16, torch.int64)], (
            x.view(torch.int32) + 1
        ).view(torch.float32)

    check(fn, sample(3, 10), tolerance=0, **path)


@every_path
def test_as_strided_follows_the_storage(path):
    def fn(x):
        y = x.t() * 2
        return (
            y.as_strided((3, 4), (2, 5), 1) + 1,
            y[1:, 2].as_strided((4, 2), (1, 7)) + 1,
            y.as_strided((2,), (3,)),
            torch.as_strided_scatter(y, x[:2, :3], (2, 3), (1, 4), 5),
        )

    check(fn, sample(5, 7), **path)


def test_as_strided_beyond_an_input(reference):
    def fn(x, gaps):
        before = x.as_strided((9,), (2,), 1)
        return (
            before,
            before + 1,
            x[1:].as_strided((9,), (1,)) + 1,
            torch.as_strided_copy(gaps, (2, 3), (1, 2)),
        )

    check(fn, sample(20)[4:10], sample(12)[1::2], reference=reference)
    check(lambda x: x.as_strided((2, 2), (1, 2), 2).sin(), sample(20)[4:10].requires_grad_())


def test_as_strided_beyond_the_storage():
    compiled = compile_whole(lambda x: x.as_strided((9,), (1,)) + 1)
    compiled(sample(20)[:4])
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(sample(4))


@every_path
def test_joining(path):
    def fn(a, b, n):
        return (
            torch.cat([a, b]),
            torch.cat([a, b, a * 2], 1),
            torch.cat([a, n, torch.empty(0), b[:0]]),
            torch.cat([a]),
            torch.cat([a, b[:, :1], n, a.exp(), b], -1),
            torch.stack([a, b], 2),
            torch.stack([a, b, b, a], 1),
            torch.stack([a[0, 0], b[1, 1]]),
        )

    check(fn, sample(3, 19), strided(3, 19), sample(3, 19, dtype=torch.int32), **path)


@every_path
def test_padding(path):
    def fn(x):
        pads = [(x[0, 0], (2, 3)), (x[0], (1, 0, 3, 2)), (x, (1, 2, 0, 1, 2, 2)), (x[0], (-1, 2, 1, -2))]
        return (
            [F.pad(y, pad, mode) for y, pad in pads for mode in ("constant", "reflect", "replicate")],
            F.pad(x[0], (1, 2, 2, 1), "circular"),
            F.pad(x, (0, 0, 1, 1), value=-2.5),
            F.pad(x[..., :0], (1, 1), value=3),
        )

    check(fn, sample(2, 3, 4, 5, 19), **path)


@every_path
def test_gathers(path):
    def fn(x, i, j):
        return (
            x[i],
            x[:, i],
            x[i, j],
            x[:, i, j],
            x[i, :, j],
            x[..., -j],
            x[i[0, :1]],
            x[i, 1, j],
            x[:, j[:0]],
            x[:, None, j],
            x.index_select(2, j),
            x.index_select(0, j[0]),
            x.gather(1, i[..., None]),
            x.take(-i),
            F.embedding(i, x[0]),
            *(x[0, 0, 0].gather(0, j * 0), x.masked_scatter(x > 0, x * 2)),
        )

    check(fn, strided(5, 6, 19), torch.randint(5, (4, 3)), torch.tensor([4, 0, 2]), **path)


@every_path
def test_updates_at_known_positions(path):
    def fn(x, y):
        z = x.clone()
        z[1:, ::2] = y[0, 0]
        z[-1] += y
        z[0].diagonal(1).mul_(2)
        z[:, :, -3:] = 7
        z[:] = z.flip(0)
        return z, x.select_scatter(y, 0, 2), x.slice_scatter(x[:, :0], 1, 3, 3)

    check(fn, sample(4, 5, 19), strided(5, 19), **path)


@every_path
def test_overwriting_scatters(path):
    def fn(x, y, i, mask):
        spread = i[:, None].expand(3, 4)
        return (
            x.scatter(0, spread, y),
            x.scatter(1, spread.t(), 2.5),
            x.index_copy(0, i, y),
            x.index_fill(1, -i, 9),
            x.index_put((i,), y),
            x.index_put((i, -i), y[0, 0]),
            x.index_put((mask,), y[0]),
            x.put(-i, y[:, 0]),
            x.index_put((x > 0,), y[0, 0], accumulate=True),
            torch.ops.aten.index_put(x, [None, i], x[:, :3]),
        )

    check(fn, sample(6, 19), strided(3, 19), torch.tensor([4, 0, 2]), sample(6, dtype=torch.bool), **path)


@static_paths
@dtypes(torch.float32, torch.float16, torch.int64)
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_combining_scatters(dtype, path):
    def fn(x, y, i):
        spread = i[:, None].expand_as(y)
        return (
            [
                x.scatter_reduce(0, spread, y, how, include_self=own)
                for how in ("sum", "prod", "mean", "amax", "amin")
                for own in (True, False)
            ],
            x.scatter_add(0, spread, y),
            x.index_add(0, i, y, alpha=2),
            x.index_put((i,), y, accumulate=True),
            *(x.index_reduce(0, i, y, "amax"), x.scatter(0, spread, 2, reduce="multiply")),
        )

    check(
        fn, sample(5, 19, dtype=dtype), sample(6, 19, dtype=dtype), torch.tensor([3, 0, 3, 1, 3, 0]), **path
    )


@every_path
def test_counting_scatters(path):
    def fn(gradient, tokens):
        return (
            torch.ops.aten.embedding_dense_backward(gradient, tokens, 7, 2, False),
            gradient.histc(6, -1, 2),
            tokens.float().histc(5, 0, 4),
        )

    check(fn, sample(3, 9, 19), torch.randint(5, (3, 9)), **path)


BAD_INDICES = {
    "index": (lambda x, i: x[i], -5),
    "expanded": (lambda x, i: x[:1].expand(4, -1)[i], 4),
    "empty": (lambda x, i: x[:0].gather(0, i[:, None]), 0),
    "embedding": (lambda x, i: F.embedding(i, x), -1),
    "index_select": (lambda x, i: x.index_select(0, i), -1),
    "index_put": (lambda x, i: x.index_put((i,), x[0]), 4),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), -1),
    "nll_loss": (lambda x, i: F.nll_loss(x[:2], i), 3),
}


@static_paths
@pytest.mark.parametrize("name", BAD_INDICES)
def test_bad_index_raises(name, path):
    fn, bad = BAD_INDICES[name]
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        compile_whole(fn, **path)(sample(4, 3), torch.tensor([0, bad]))


@static_paths
def test_bad_index_writes_no_other_row(path):
    def fn(cache, position, row):
        cache.index_copy_(0, position, row)

    compiled, cache = compile_whole(fn, **path), torch.zeros(4, 19)
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        compiled(cache, torch.tensor([4]), torch.ones(1, 19))
    assert not cache.any()
    assert_same(compiled, fn, cache, torch.tensor([3]), torch.ones(1, 19))


@every_path
def test_assertions_run_without_pytorch(path):
    def fn(labels):
        torch._assert_async(labels.sum() > 0, 'a "%s" message */')
        return F.one_hot(labels, 4)

    compiled = compile_whole(fn, **path)
    with pytest.raises(RuntimeError, match=r'a "%s" message \*/'):
        compiled(torch.tensor([0, 0, 0]))
    assert_same(compiled, fn, torch.tensor([1, 3, 0]))
