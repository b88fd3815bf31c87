"""Order statistics, histograms and segments, with the NaNs, ties and symbolic sizes that op_db lacks."""

import math

import pytest
import torch

from operators import every_path
from support import check, compile_whole, needs_gpu


@every_path
def test_order_statistics_with_nans_and_ties(path):
    def median(x, dim, method="median"):
        values, indices = getattr(x, method)(dim, keepdim=True)
        # On a GPU, eager names any one of equal elements.
        return values, indices if x.is_cpu else x.gather(dim, indices)

    def statistics(x, counts):
        ranked = (
            x.median(),
            median(x, 1),
            x.nanmedian(),
            median(x[:2], 1, "nanmedian"),
            x.nanmedian(1).values,
            x.kthvalue(3, 1).values,
        )
        return ranked, median(counts, 0), counts.mode(1).values, x.nansum(1), x.count_nonzero(0)

    x = torch.randint(-3, 4, (5, 10)).float()
    x[1, 4] = x[1, 7] = x[2, :] = math.nan
    check(statistics, x, torch.randint(0, 4, (6, 40)), **path)


@every_path
def test_running_log_sum_exp_spans_any_range(path):
    x = torch.randn(3, 70) * 400
    x[0, :5], x[1, 60], x[2, 65] = -math.inf, math.inf, math.nan
    check(lambda x: (x.logcumsumexp(0), x.logcumsumexp(1)), x, **path)


@every_path
def test_membership_in_short_and_long_lists(path):
    x, members = torch.randint(-600, 600, (50,)).float(), torch.randint(-600, 600, (700,)).float()
    x[:2], members[:2] = torch.tensor([math.nan, -0.0]), torch.tensor([math.nan, 0.0])
    check(lambda x, y: (torch.isin(x, y), torch.isin(x, y[:9], invert=True)), x, members, **path)


def test_histograms_of_constant_and_empty_data(reference):
    def histograms(x, constant):
        return torch.histc(x, 7), torch.histc(constant, 4), torch.histc(x[:0], 3), torch.histc(x, 5, -1, 1)

    check(histograms, torch.randn(200), torch.full((6,), 2.0), reference=reference)


@pytest.mark.cpu_only
def test_data_that_cannot_be_binned_or_segmented_is_an_error():
    with pytest.raises(RuntimeError, match="range must be finite"):
        compile_whole(torch.histc)(torch.tensor([1.0, math.inf]))
    with pytest.raises(RuntimeError, match="add up to the data's size"):
        compile_whole(torch.segment_reduce)(torch.ones(5), "sum", lengths=torch.tensor([2, 4]))


def test_segment_gradients_at_ties_and_zeros(reference):
    def reduce(x, lengths):
        return [torch.segment_reduce(x, how, lengths=lengths, initial=1.5) for how in ("max", "prod", "mean")]

    x = torch.tensor([2.0, 2, 0, 0, 3, 0, 4, 4, 5, 5, 5, 7, 7], requires_grad=True)
    check(reduce, x, torch.tensor([3, 0, 3, 2, 3, 2]), reference=reference)


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint8], ids=str)
def test_a_gpu_counts_integers(dtype):
    x = torch.randint(200, (999,), dtype=dtype, device="cuda")
    check(lambda x: (x.histc(7), x.histc(64, 0, 63), x.histc(9, 20, 190), x[:1].histc(3)), x)
