"""Braze's own random numbers, which a GPU always has and the CPU has with fallback=False."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from operators import dtypes, every_path
from support import assert_close, compile_whole

COUNT = 20_000
WORD = 2**32


def philox(counter, key):
    for _ in range(10):
        first, second = divmod(0xD2511F53 * counter[0], WORD), divmod(0xCD9E8D57 * counter[2], WORD)
        counter = [second[0] ^ counter[1] ^ key[0], second[1], first[0] ^ counter[3] ^ key[1], first[1]]
        key = [(key[0] + 0x9E3779B9) % WORD, (key[1] + 0xBB67AE85) % WORD]
    return counter


def assert_follows(sample, distribution):
    """Kolmogorov and Smirnov's test, which a true sample fails once in a million."""
    levels = distribution.cdf(sample.double().flatten().sort().values)
    distance = (levels - torch.linspace(0, 1, len(levels))).abs().max()
    assert distance < 2.7 / math.sqrt(len(levels))


def assert_share(hits, probability):
    assert abs(hits.double().mean() - probability) <= 5 * math.sqrt(
        probability * (1 - probability) / hits.numel()
    )


def test_the_model_of_philox_gives_the_published_answers():
    assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox([WORD - 1] * 4, [WORD - 1] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@every_path
def test_each_draw_is_philox_of_the_seed_and_the_position(path):
    compiled = compile_whole(lambda x: (torch.rand_like(x), torch.rand(x.shape)), **path)
    x = torch.empty(7, 5).T
    torch.manual_seed(3)
    draws = compiled(x)
    torch.manual_seed(3)
    key = divmod(torch.empty((), dtype=torch.int64).random_().item(), WORD)[::-1]
    for number, draw in enumerate(draws):
        words = [philox([i // 4, 0, number, 0], key)[i % 4] for i in range(35)]
        assert draw.flatten().tolist() == [(word >> 8) / 2**24 for word in words]
    assert draws[0].stride() == x.stride()
    assert not torch.equal(compiled(x)[0], draws[0])


@dtypes(torch.float32, torch.float64)
def test_continuous_distributions(dtype, reference):
    def fn(x, mean, deviation):
        return (
            torch.rand(COUNT, dtype=dtype),
            x.clone().uniform_(-2, 5),
            torch.randn(COUNT, dtype=dtype),
            torch.randn_like(x),
            x.clone().normal_(3, 0.5),
            (torch.normal(mean, deviation) - mean) / deviation,
            x.clone().exponential_(4),
        )

    x = torch.randn(COUNT, dtype=dtype)
    samples = compile_whole(fn, reference=reference)(x, x * 10, x.abs() + 1)
    uniform, normal = torch.distributions.Uniform, torch.distributions.Normal
    expected = [uniform(0, 1), uniform(-2, 5), normal(0, 1), normal(0, 1), normal(3, 0.5), normal(0, 1)]
    for sample, distribution in zip(samples, [*expected, torch.distributions.Exponential(4.0)], strict=True):
        assert sample.dtype == dtype
        assert_follows(sample, distribution)
    neighbours = torch.stack([*(x[1:] for x in samples), samples[2][:-1]])
    assert (neighbours.corrcoef() - torch.eye(len(neighbours))).abs().max() < 5 / math.sqrt(COUNT)


@dtypes(torch.float16, torch.bfloat16)
def test_rounding_never_reaches_the_upper_bound(dtype):
    sample = compile_whole(lambda x: torch.rand_like(x))(torch.empty(COUNT, dtype=dtype))
    assert 0 <= sample.min() < 0.01 < 0.99 < sample.max() < 1


@every_path
def test_discrete_distributions(path):
    def fn(x, chances):
        return (
            torch.randint(-3, 4, x.shape),
            torch.randint_like(x, 256, dtype=torch.uint8),
            torch.randint(-(2**62), 2**62, x.shape),
            torch.bernoulli(x, 0.2),
            torch.bernoulli(chances),
            x.clone().bernoulli_(chances),
            torch.randperm(x.size(1)),
        )

    chances = torch.tensor([[0.0], [0.7], [1.0]]).repeat(1, 3000)
    small, octets, large, fifth, *coins, order = compile_whole(fn, **path)(torch.empty(3, 3000), chances)
    assert small.unique().tolist() == list(range(-3, 4))
    for value in range(-3, 4):
        assert_share(small == value, 1 / 7)
    assert len(octets.unique()) == 256
    assert_follows(large, torch.distributions.Uniform(-(2.0**62), 2.0**62))
    assert_share(fifth, 0.2)
    for rows in coins:
        for row, chance in zip(rows, (0, 0.7, 1), strict=True):
            assert_share(row, chance)
    assert order.sort().values.tolist() == list(range(3000))
    assert_share(order.diff() > 0, 0.5)


@pytest.mark.parametrize("p", [0.25, 1.0])
def test_dropout_scales_what_it_keeps_in_both_passes(p, reference):
    x = (torch.rand(50, 200) + 1).requires_grad_()
    result, kept = compile_whole(lambda x: torch.native_dropout(x, p, True), reference=reference)(x)
    assert_share(kept, 1 - p)
    factors = kept / (1 - p) if p < 1 else torch.zeros_like(x)
    assert_close((result, torch.autograd.grad(result.sum(), x)[0]), (x * factors, factors))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_numbers_again(reentrant):
    block = compile_whole(lambda x: F.dropout(F.dropout(x.exp(), 0.3), 0.3))
    x = torch.randn(500, requires_grad=True)
    result = checkpoint(block, x, use_reentrant=reentrant)
    result.sum().backward()
    assert_share(result != 0, 0.49)
    assert_close(x.grad, result)


def test_a_graph_that_draws_nothing_leaves_the_generator_alone():
    expected = torch.rand(3)
    torch.manual_seed(0)
    compile_whole(torch.sin)(torch.ones(3))
    assert torch.equal(torch.rand(3), expected)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: torch.normal(x, x), "std >= 0"),
        (lambda x: x.clone().bernoulli_(x), "0 <= p <= 1"),
        (lambda x: torch.randint_like(x, 300, dtype=torch.uint8), "do not fit"),
    ],
)
def test_bad_parameters_are_errors(fn, message):
    with pytest.raises(RuntimeError, match=message):
        compile_whole(fn)(torch.tensor([0.5, -1.0]))


def test_multinomial_follows_the_weights():
    def draw(weights):
        return torch.multinomial(weights, 3, replacement=True), torch.multinomial(weights, 3)

    weights = torch.tensor([1.0, 0, 6, 3])
    repeated, distinct = compile_whole(draw)(weights.repeat(4000, 1))
    for draws in (repeated.flatten(), distinct[:, 0]):
        assert draws.bincount(minlength=4).div(len(draws)).tolist() == pytest.approx(
            [0.1, 0, 0.6, 0.3], abs=0.03
        )
    assert (distinct.sort().values == torch.tensor([0, 2, 3])).all()
