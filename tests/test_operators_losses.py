"""Losses, distances and bags of embeddings."""

import functools

import pytest
import torch
import torch.nn.functional as F

from layers import assert_fails, every_way, leaf
from operators import every_path, sample
from support import check

REDUCTIONS = ("none", "mean", "sum")


@every_way("exported")
def test_pointwise_losses(check):
    def fn(x, y, share, weight):
        signs = y.detach().sign()
        return (
            [F.mse_loss(x, y, reduction=reduction) for reduction in REDUCTIONS],
            F.l1_loss(x, y),
            F.smooth_l1_loss(x, y, beta=0.7, reduction="none"),
            F.huber_loss(x, y, delta=0.7, reduction="none"),
            F.binary_cross_entropy(x.sigmoid(), share, weight, reduction="none"),
            F.binary_cross_entropy_with_logits(x, share, weight, pos_weight=weight + 1),
            F.kl_div(x, share, reduction="batchmean"),
            F.kl_div(x, y, reduction="none", log_target=True),
            F.poisson_nll_loss(x, share * 3, full=True, reduction="none"),
            F.poisson_nll_loss(x.exp(), share, log_input=False),
            F.soft_margin_loss(x, signs),
            F.hinge_embedding_loss(x, signs, 0.5, reduction="none"),
            F.margin_ranking_loss(x, y, signs, 0.5, reduction="none"),
        )

    share = torch.rand(3, 5)
    share[0, :2] = torch.tensor([0, 1])
    check(fn, leaf(3, 5), leaf(3, 5), share, torch.rand(5))


@every_way("exported")
def test_losses_over_classes(check):
    def fn(x, classes, labels, weight):
        rows, shares = x[..., 0], x.detach().flip(0).softmax(1)
        return (
            [
                F.cross_entropy(x, classes, weight, ignore_index=1, reduction=r, label_smoothing=0.2)
                for r in REDUCTIONS
            ],
            F.cross_entropy(x, shares, weight, label_smoothing=0.1),
            F.cross_entropy(x[0, :, 0], shares[0, :, 0]),
            F.multi_margin_loss(rows, classes[:, 0], 2, 0.7, weight, reduction="none"),
            F.multi_margin_loss(rows[0], classes[0, 0]),
            F.multilabel_margin_loss(rows, labels, reduction="none"),
            F.multilabel_margin_loss(rows[0], labels[0]),
        )

    labels = torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 2, 3, 0]])
    check(fn, leaf(3, 4, 2), torch.tensor([[0, 1], [3, 2], [1, 1]]), labels, torch.rand(4))


@every_way("exported")
def test_distances(check):
    def fn(x, y, many):
        return (
            [torch.cdist(x, y, p) for p in (0, 1, 1.5, 2, torch.inf)],
            [F.pdist(y, p) for p in (0.5, 2)],
            torch.cdist(x, many),
            torch.dist(x, y[0], 3),
            F.pairwise_distance(x, y[:3], 1, keepdim=True),
            F.triplet_margin_loss(x[0], x[1], y[:3], swap=True, reduction="none"),
            F.cosine_embedding_loss(x[0], x[1], torch.tensor([1, -1, -1]), -0.5, reduction="none"),
        )

    check(fn, leaf(2, 3, 5), leaf(6, 5), leaf(26, 5))


@every_way("compiled")
def test_embedding_bags(check):
    def fn(table, tokens, offsets, weights):
        return (
            [
                F.embedding_bag(tokens, table, offsets, mode=mode, padding_idx=-2)
                for mode in ("sum", "mean", "max")
            ],
            F.embedding_bag(
                tokens, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
            ),
            F.embedding_bag(tokens.view(2, 4), table),
            F.embedding(tokens.view(2, 4), table, padding_idx=0, scale_grad_by_freq=True),
            F.embedding(tokens, table.detach().clone(), max_norm=1.5),
        )

    tokens = torch.tensor([5, 0, 3, 3, 6, 5, 1, 3])
    check(fn, leaf(7, 3), tokens, torch.tensor([0, 1, 1, 5, 8]), leaf(8))


@pytest.mark.cpu_only
def test_bad_values_are_errors():
    table, tokens = sample(4, 2), torch.tensor([0, 1, 2])
    assert_fails("between 0 and 1", F.binary_cross_entropy, torch.tensor([0.5, 1.5]), torch.ones(2))
    assert_fails("out of range", F.embedding_bag, tokens + 2, table, torch.tensor([0, 2]))
    means = functools.partial(F.embedding_bag, include_last_offset=True)
    assert_fails("the last offset", means, tokens, table, torch.tensor([0, 2]))
    assert_fails("offsets must rise", F.embedding_bag, tokens, table, torch.tensor([0, 4]))
    assert_fails("out of range", lambda x, places: F.max_unpool1d(x, places, 2), table, torch.full((4, 2), 4))


@every_path
def test_likelihood_losses(path):
    def fn(scores, labels, weight):
        return (
            [
                F.cross_entropy(scores[..., 0], labels[:, 0], weight, reduction=how)
                for how in ("none", "mean", "sum")
            ],
            F.cross_entropy(scores, labels),
            F.nll_loss(scores, labels, reduction="none"),
            F.nll_loss(scores[0, :, 0], labels[0, 0]),
            F.nll_loss(scores[..., 0], labels[:, 0] * 0, ignore_index=0),
        )

    labels = torch.randint(7, (5, 3))
    labels[2] = -100
    check(fn, sample(5, 7, 3), labels, sample(7).exp(), **path)
