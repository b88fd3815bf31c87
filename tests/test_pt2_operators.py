"""The composite operators that an exported program keeps whole."""

import pytest
import torch
import torch.nn.functional as F

from exported import AUTO, check
from operators import sample, special

pytestmark = pytest.mark.cpu_only
both_widths = pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)], ids=str
)


@both_widths
def test_products(dtype):
    def fn(x, w, b, y):
        return (
            [F.linear(x, w, b), F.linear(x.transpose(0, 1), w), F.linear(x[0, 0], w, b), F.linear(x, w[0])],
            [
                x @ w.T,
                w @ x.mT,
                x @ w[0],
                w[0] @ x.mT,
                w[0] @ w[1],
                x @ y,
                x[:, None] @ y,
                torch.outer(b, w[0]),
            ],
            [torch.tensordot(x, y, ([0, 2], [0, 1])), torch.inner(x, w)],
        )

    shapes = (2, 3, 4), (5, 4), (5,), (2, 4, 6)
    check(fn, *(sample(*shape, dtype=dtype) for shape in shapes))


def test_matrices_and_statistics():
    def fn(x, v):
        return (
            [
                x.diag(1),
                v.diag(-1),
                v.diagflat(2),
                x.trace(),
                torch.kron(x, v),
                torch.block_diag(x, v, x[:1]),
            ],
            [
                torch.vander(v, 3),
                x[:3].cross(x[1:], 0),
                torch.cartesian_prod(v, v[:2]),
                x.rot90(3),
                x.fliplr(),
            ],
            [torch.linalg.matrix_power(x, n) for n in (0, 5)],
            [torch.linalg.multi_dot([v, x, x]), torch.linalg.vecdot(x, v), torch.triu_indices(4, 3, -1)],
            [x.nanmean(0), x.msort(), x.sum_to_size(4, 1), torch.trapezoid(x, v)],
            [torch.hann_window(5), torch.hamming_window(1), torch.blackman_window(6, False)],
            [torch.bartlett_window(7), torch.kaiser_window(8, True, 3.0), torch.hamming_window(4, True, 0.6)],
            [torch.dstack(x.hsplit(2)), torch.column_stack([v, x]), x.isclose(v, atol=1)],
        )

    check(fn, sample(4, 4), sample(4))


@pytest.mark.skipif(torch.__version__ < "2.12", reason="PyTorch cannot export it")
def test_quantiles():
    check(lambda x, v: x.quantile(v.sigmoid(), 1), sample(4, 4), sample(4))


def test_resizing_in_place_keeps_the_memory():
    def fn(x):
        whole = x.t() * 2
        part = whole.view_as(whole).resize_(2, 3).add_(1)
        return whole, part

    check(fn, sample(3, 4))


def test_einsum():
    def fn(x, y, m):
        cases = [
            ("bij,bjk->bik", x, y),
            ("...ij, ...jk -> ...ki", x[:, None], y),
            ("bij,bjk", x, y),
            ("bij,ajk->k", x, y),
            ("bij,jj->ij", x, m),
            ("ii", m),
            ("Bij->jB", x),
            ("i,j->ij", m[0], x[0, :, 0]),
            ("bij,bjk->bik", x[:1, :, :1], y),
            ("bij,jl,blk->bik", x, m, y),
            ("ij,jk", (m * 9).long(), (m * 7).long()),
        ]
        return [torch.einsum(*case) for case in cases], torch.ops.aten.einsum(
            "bij,jl,blk->bik", [x, m, y], path=[1, 2, 0, 1]
        )

    check(fn, sample(2, 3, 4), sample(2, 4, 5), sample(4, 4))


def test_attention():
    def fn(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, mask, enable_gqa=True),
            attend(q[:, :2], k[:1], v[:1], mask.float(), scale=0.3),
            attend(q[0, 0], k[0, 0], v[0, 0], is_causal=True),
            attend(q[0], k[0, :1], v[0, :1], mask[0]),
            attend(q[None, :, :2], k[None], v[None]),
        )

    def inputs(queries, keys):
        mask = sample(queries, keys, dtype=torch.bool)
        mask[0] = False
        return sample(2, 4, queries, 8), sample(2, 2, keys, 8), sample(2, 2, keys, 6), mask

    dynamic = {2: AUTO}, {2: AUTO}, {2: AUTO}, {0: AUTO, 1: AUTO}
    check(fn, *inputs(5, 7), dynamic=dynamic, also=[inputs(1, 20)])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions():
    def fn(x, w, b):
        return (
            [F.conv2d(x, w, b), F.conv2d(x[0], w, b, 2, 1), F.conv2d(x, w, padding="same", dilation=(3, 1))],
            [F.conv2d(F.pad(x, (1, 2, 0, 1)), w[:, :2], groups=2, padding="valid")],
            [F.conv1d(x[0], w[:, :, 0].repeat(1, 2, 1)[:, :7], b, 2), F.conv3d(x[:, :, None], w[:, :, None])],
            [F.conv_transpose2d(x, w, b, 2, 1, 1), F.conv_transpose1d(x[0, :, 0], w[:, :, 0], groups=2)],
        )

    check(fn, sample(2, 4, 7, 6), sample(4, 4, 2, 3), sample(4))


@both_widths
def test_norms(dtype):
    def fn(x, w, b):
        last = x.transpose(1, 2)
        return (
            [F.layer_norm(last, (4,), w, b), F.layer_norm(x, (4, 5)), F.rms_norm(last, (4,), w)],
            [F.group_norm(x, 2, w, b), F.instance_norm(x, weight=w), F.batch_norm(x, b, w.abs() + 1, w, b)],
            [F.batch_norm(x, None, None, training=True), torch._weight_norm(x, w[None, :, None], 1)],
            [
                x.softmax(1),
                x.log_softmax(-1, dtype=torch.float32),
                F.normalize(x),
                F.cosine_similarity(x, x[:1] + 1),
            ],
            [x.var(1), x.std(unbiased=False), torch.var_mean(x, (0, 2), False), torch.linalg.norm(x, dim=1)],
        )

    check(fn, sample(3, 4, 5, dtype=dtype), sample(4, dtype=dtype), sample(4, dtype=dtype))


def test_pooling_padding_and_resizing():
    def fn(x):
        return (
            [F.max_pool1d(x[0, :, :, :6], 3, 2, 1), F.max_pool2d(x, 2), F.max_pool3d(x, 2, ceil_mode=True)],
            [F.avg_pool1d(x[0], 2), F.adaptive_avg_pool1d(x[0], 3), F.adaptive_avg_pool2d(x, 1)],
            [F.adaptive_max_pool1d(x[0], 3, True), F.max_pool1d(x[0, 0, :, :6], 2, return_indices=True)],
            [F.pad(x, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
            [
                F.pad(x, (-1, 2), value=3.0),
                F.interpolate(x, scale_factor=2),
                F.interpolate(x, (5, 4), mode="bicubic"),
            ],
            [
                F.interpolate(x, scale_factor=1.5, mode="bilinear"),
                F.grid_sample(x, x[..., :2], align_corners=True),
            ],
        )

    check(fn, sample(2, 3, 8, 10), dynamic=({2: AUTO, 3: AUTO},), also=[(sample(2, 3, 12, 14),)])


def test_movement():
    def fn(x, i):
        return (
            [x.flatten(1), x.unflatten(2, (2, 3)), x.mT.reshape(-1), x.mT.contiguous(), x[0].T, x.ravel()],
            [
                x.movedim(0, 2),
                x.movedim((0, 2), (1, 0)),
                x.swapaxes(0, 1),
                x.narrow(2, -4, 3),
                x[0].expand_as(x),
            ],
            [
                x.chunk(3, 1),
                x.split([1, 3], 1),
                x.tensor_split(4, 2),
                x.tensor_split([4, 2, -1], 2),
                x.unbind(1),
            ],
            [x.tile(2), x.repeat_interleave(2, 1), x.repeat_interleave(3), x.to(torch.float16), i.type_as(x)],
            [torch.meshgrid(i, i[:2], indexing=order) for order in ("ij", "xy")],
            [
                torch.broadcast_tensors(x, x[0, :, :1]),
                torch.hstack([x, x]),
                torch.vstack([i, i]),
                torch.hstack([i, i]),
            ],
            [
                x.diff(),
                x.diff(2, 1, x[:, :1], x),
                (x > 0).diff(),
                F.one_hot(i, 7),
                x.argsort(1, descending=True),
            ],
            [x.take_along_dim(i[None, None], 2), x.take_along_dim(i), F.dropout(x, 0.5, False)],
        )

    check(fn, sample(2, 4, 6), torch.tensor([3, 0, 5]))


def test_elementwise():
    def fn(x, y, n):
        return (
            [torch.where(x > 0, x, 2), torch.where(x > 0, 1.5, x), torch.where(x > 0, 1, 0), x.clip(-1, 1)],
            [
                x.square(),
                x.multiply(y),
                x.true_divide(y),
                x.subtract(y, alpha=2),
                x.max(y),
                x.min(y),
                x.isfinite(),
            ],
            [
                x.greater(y),
                x.less_equal(0),
                x.not_equal(y),
                n & 5,
                (x > 0) | (y > 0),
                n ^ n.flip(0),
                x.arctan(),
            ],
            [
                F.relu6(x),
                F.selu(x),
                F.logsigmoid(x),
                F.prelu(x[None], y),
                F.prelu(x, y[:1]),
                torch.special.erf(x),
            ],
        )

    check(fn, special(), sample(51), sample(51, dtype=torch.int32))


def test_losses():
    def fn(x, target):
        return (
            F.cross_entropy(x, target),
            F.cross_entropy(x[:, :, 0], target[:, 0], x[0, :, 0].abs(), reduction="none"),
            F.nll_loss(x, target, ignore_index=1, reduction="sum"),
        )

    check(fn, sample(3, 5, 4), torch.randint(5, (3, 4)))
