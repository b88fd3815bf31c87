"""What the compiler decides for a GPU, read from its texts, which needs no GPU."""

import math
import re

import pytest
import torch
import torch.nn.functional as F

from braze import _native
from descriptions import describe_for_gpu
from gpu_steps import KERNELS

pytestmark = pytest.mark.cpu_only


def describe(form, fn, *shapes, deterministic=False, trains=False):
    args = [torch.empty(shape, dtype=torch.bfloat16, requires_grad=trains) for shape in shapes]
    return describe_for_gpu(form, fn, *args, deterministic=deterministic)


def spelled_out(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


ACTIVATIONS = {
    "operator": (lambda x: F.gelu(x, approximate="tanh"), True),
    "spelled out": (spelled_out, True),
    "factored": (lambda x: x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))), True),
    "exact": (F.gelu, False),
    "another constant": (lambda x: spelled_out(x, 0.0447), False),
    "argument also needed": (lambda x: (spelled_out(x), x.sum()), False),
    "two arguments": (lambda x: 0.5 * x.T * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x**3))), False),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_only_a_tanh_gelu_joins_its_matmul(name):
    activation, joins = ACTIVATIONS[name]
    text = describe(_native.FORM_IR, lambda x, w: activation(F.linear(x, w)), (128, 64), (128, 64))
    assert text.count("matmul(") == 1
    assert ("library gelu" in text) == joins


@pytest.mark.parametrize(
    ("rows", "finish", "columns"),
    [(4096, lambda y: y, 50257), (4096, torch.exp, 50304), (256, lambda y: y, 50304)],
    ids=["returned", "read", "few rows"],
)
def test_a_result_is_padded_unless_that_costs_a_long_copy(rows, finish, columns):
    text = describe(_native.FORM_IR, lambda x, w: finish(F.linear(x, w)), (rows, 128), (50257, 128))
    assert f"bf16[{rows}, {columns}] = matmul(" in text


def test_only_large_kernels_that_can_be_repeated_get_other_shapes():
    def count(fn, rows, **options):
        return describe(_native.FORM_SOURCE, fn, (rows, 4096), **options).count("#define TEAM ")

    assert count(lambda x: x.softmax(1), 8192) == 3
    assert count(lambda x: x.softmax(1), 8192, deterministic=True) == 1
    assert count(lambda x: x.softmax(1), 8192, trains=True) == 1
    assert count(lambda x: x.softmax(1), 64) == 1
    assert count(lambda x: x.copy_(x.softmax(1)), 8192) == 1
    # A smaller team could not keep the three rows in registers.
    assert count(lambda x: (F.silu(F.rms_norm(x + x.flip(0), [4096])) * x).softmax(1), 8192) == 2


def test_a_transpose_goes_through_shared_memory():
    assert "Tile<" in describe(_native.FORM_SOURCE, lambda x, y: x + y.T, (100, 200), (200, 100))
    assert "Tile<" not in describe(_native.FORM_SOURCE, lambda x, y: x.T + y.T, (200, 100), (200, 100))


PRODUCTS = {
    "deep, with an activation": (lambda x, w: F.gelu(F.linear(x, w)), (4096, 768), (3072, 768), "BlockTile"),
    "convolution": (lambda x, w: F.conv2d(x, w).relu(), (8, 64, 30, 30), (64, 64, 3, 3), "BlockTile"),
    "shallow": (lambda x, w: F.linear(x, w).relu(), (4096, 24), (96, 24), "WarpTile"),
    "too deep": (lambda x, w: F.linear(x, w).relu(), (4096, 4096), (4096, 4096), None),
    "only a bias": (lambda x, w: F.linear(x, w, w[0]), (4096, 768), (768, 768), None),
    "before a norm": (lambda x, w: F.layer_norm(F.linear(x, w) * 2, [768]), (4096, 768), (768, 768), None),
    "weights the other way": (lambda x, w: (x @ w).relu(), (4096, 768), (768, 768), None),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_generated_where_that_spares_a_kernel(name):
    fn, *shapes, tile = PRODUCTS[name]
    source = describe(_native.FORM_SOURCE, fn, *shapes)
    assert [x for x in ("BlockTile", "WarpTile") if x in source] == [tile] * bool(tile)


def test_a_product_that_another_kernel_finishes_is_stored_narrow():
    def fn(x, first, second):
        return F.linear(x, first).relu() * F.linear(x, second).abs()

    schedule = describe(_native.FORM_SCHEDULE, fn, (4096, 64), (256, 64), (256, 64))
    assert not [line for line in schedule.splitlines() if line.startswith("buffer") and "f32" in line]


def test_the_statistics_of_a_convolutions_channels_fill_the_card():
    def fn(x, w):
        return F.batch_norm(F.conv2d(x, w, padding=1), None, None, training=True)

    assert "loop [512, 128] sweeping [392]" in describe(
        _native.FORM_SCHEDULE, fn, (64, 8, 56, 56), (128, 8, 3, 3)
    )


def test_a_generated_square_reads_each_operand_along_its_depth():
    schedule = describe(_native.FORM_SCHEDULE, lambda x: (x.T @ x.T).relu(), (1024, 1024))
    left, right = (terms.split(" + ") for terms in re.findall(r"operand %\d+\[@(.*)\]", schedule))
    assert "i2" in left and "i1" in right


# By the name of a sample in gpu_steps.py: a pattern that only the code which it was sized for has.
SIZED_FOR = {
    **dict.fromkeys(["transpose", "fused_transpose", "narrow_transpose"], r"\bTile<"),
    **dict.fromkeys(
        ["matrix_vector", "norm_and_products", "two_vectors", "int8_matrix_vector"], r"= load_once\("
    ),
    **dict.fromkeys(["staged_product", "staged_convolution", "few_channels"], r"BlockTile<\d"),
    **dict.fromkeys(["decode_attention", "split_attention", "short_attention"], r"attend_alone<\d"),
    "unaligned_rows": r"\bearly = ",
    "column_statistics": r"#define TEAM_STRIDE (?!1\n)",
    **dict.fromkeys(["int8_product", "scaled_int8_product"], r"Int8Matmul"),
    "shallow_product": r"WarpTile<format",
    "tiled_attention": r"attend<8,",
    "tensor_core_attention": r"attend_on_tensor_cores<\d",
}


@pytest.mark.parametrize("name", SIZED_FOR)
def test_a_sample_reaches_the_code_that_it_was_sized_for(name):
    fn, make = KERNELS[name]
    assert re.search(SIZED_FOR[name], describe_for_gpu(_native.FORM_SOURCE, fn, *make(torch.bfloat16)))
