"""Recurrent layers, and the other modules that are one operator to PyTorch."""

import copy

import pytest
import torch
from torch import nn

import exported
import support
from layers import every_way, leaf

slow = pytest.mark.slow
STACKS = {
    "lstm": lambda: nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(3, 5),
    "projected": lambda: nn.LSTM(3, 5, 2, bias=False, proj_size=2),
    "tanh": lambda: nn.RNN(3, 5, bidirectional=True),
    "relu": lambda: nn.RNN(3, 5, 2, "relu", bias=False),
}

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attributes")


@pytest.fixture(autouse=True)
def allow_rnn(module_floats):
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


class Calling(nn.Module):
    """Dynamo does not trace PyTorch's own modules unless they are called from a user's."""

    def __init__(self, call, *parts):
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(parts)

    def forward(self, *args):
        return self.call(*self.parts, *args)


def wrapped(module):
    return Calling(lambda module, *args: module(*args), module)


@every_way("compiled")
@pytest.mark.parametrize(
    "name", [name if name == "gru" else pytest.param(name, marks=slow) for name in STACKS]
)
def test_stacks(check, name, request):
    if name == "projected" and "exported" in request.node.name and torch.__version__ < "2.16":
        pytest.skip("older releases export its last state with the wrong rank, which Braze refuses")
    stack = STACKS[name]()
    runs, batch = stack.num_layers * (1 + stack.bidirectional), 4 if stack.batch_first else 3
    state = leaf(runs, batch, stack.proj_size or 5)
    check(
        wrapped(stack), leaf(4, 3, 3), (state, leaf(runs, batch, 5)) if isinstance(stack, nn.LSTM) else state
    )


@slow
@pytest.mark.cpu_only
def test_one_graph_serves_a_range_of_lengths(graphs):
    """On a GPU Dynamo fixes the length before any backend sees it."""
    model = wrapped(nn.LSTM(3, 5, bidirectional=True))
    compiled = support.compile_whole(model, dynamic=True)
    for length in (7, 8, 2):
        support.assert_same(compiled, model, torch.randn(length, 4, 3))
    assert len(graphs()) == 2, "one forward and one backward"


@slow
@pytest.mark.cpu_only
@pytest.mark.parametrize("decompose", [False, True])
def test_exported_batch_is_dynamic(decompose):
    sizes, others = {1: torch.export.Dim("batch")}, [(torch.randn(6, batch, 3),) for batch in (1, 9)]
    model = wrapped(nn.LSTM(3, 5, bidirectional=True))
    exported.check(model, torch.randn(6, 4, 3), dynamic=((sizes,),), also=others, decompose=decompose)


@torch.no_grad()
def test_dropout_between_layers():
    support.check(wrapped(nn.GRU(3, 5, 2, dropout=1.0)), torch.randn(2, 4, 3))


@slow
@pytest.mark.parametrize("name", STACKS)
def test_stack_operators_also_run_in_pytorch(name):
    stack = STACKS[name]()
    weights = dict(stack.named_parameters())
    cell = ["RNN_RELU", "RNN_TANH", "LSTM", "GRU"].index(stack.mode)
    own = [weights.get(f"{kind}_l0") for kind in ("weight_hh", "bias_hh", "weight_hr")]
    state = leaf(2, stack.proj_size or 5), leaf(2, 5) if stack.mode == "LSTM" else None

    def fn(inputs, *state):
        return torch.ops.braze.recur(cell, True, inputs, *state, *own)

    support.check(fn, leaf(4, 2, len(own[0])), *state)


@every_way("exported")
def test_cells_and_products(check):
    def fn(lstm, gru, tanh, bilinear, normed, x):
        swept = torch.conv_tbc(x[:, None], bilinear.weight, x[0], 1)
        return lstm(x), gru(x, tanh(x)), bilinear(x, x.cos()), normed(x), swept

    cells = nn.LSTMCell(3, 5), nn.GRUCell(3, 5), nn.RNNCell(3, 5, bias=False)
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(3, 4))
    check(Calling(fn, *cells, nn.Bilinear(3, 3, 2), normed), leaf(4, 3))


@every_way()
def test_chains_and_sequences(check):
    def fn(x, y):
        pad = nn.utils.rnn.pad_sequence
        return (
            torch.linalg.multi_dot([x[0], y.t(), y, x.t()]),
            torch.linalg.vecdot(x[:, None], y, dim=1),
            pad([x, y, x[:0]], padding_value=2),
            pad([x, y], batch_first=True, padding_side="left"),
            nn.functional.rrelu(x),
        )

    check(fn, leaf(2, 3), leaf(5, 3))


@pytest.mark.cpu_only
def test_integer_convolutions():
    def fn(x, weight):
        window = {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2}
        return torch.conv2d(x, weight[:, :2], weight[:, 0, 0, 0], **window), torch.conv_transpose2d(
            x, weight, **window
        )

    support.check(fn, torch.randint(-9, 9, (2, 4, 5, 6)), torch.randint(-9, 9, (4, 3, 3, 2)))


@every_way("exported")
def test_attention_fast_path(check):
    def fn(attention, layer, x, hidden):
        own = attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters()
        norms = *layer.norm1.parameters(), *layer.norm2.parameters()
        feed = *layer.linear1.parameters(), *layer.linear2.parameters()
        return (
            torch._native_multi_head_attention(x, x, x, 8, 2, *own, hidden, True, True, 1),
            torch._native_multi_head_attention(x, x.sin(), x.cos(), 8, 2, *own, None, True, False),
            torch._transformer_encoder_layer_fwd(x, 8, 2, *own, True, True, 1e-5, *norms, *feed, hidden, 1),
            torch._transformer_encoder_layer_fwd(x, 8, 2, *own, False, False, 1e-5, *norms, *feed),
        )

    model = Calling(fn, nn.MultiheadAttention(8, 2), nn.TransformerEncoderLayer(8, 2, 12))
    hidden = torch.arange(5) >= torch.tensor([[5], [3], [0]])
    check(model.requires_grad_(False), torch.randn(3, 5, 8), hidden)


@pytest.mark.cpu_only
@torch.no_grad()
def test_exported_instance_norm_tracks_its_statistics():
    def fn(x, mean, variance):
        return nn.functional.instance_norm(x, mean, variance, momentum=0.3)

    exported.check(fn, torch.randn(2, 3, 7), torch.randn(3), torch.rand(3))


@pytest.mark.cpu_only
def test_exported_noise():
    layers = nn.Dropout1d(0.25), nn.AlphaDropout(0.25), nn.FeatureAlphaDropout(0.25), nn.RReLU(0.25, 0.5)
    model, x = (
        Calling(lambda *parts: [part(parts[-1]) for part in parts[:-1]], *layers),
        torch.randn(100, 100, 3),
    )
    exported.check(copy.deepcopy(model).eval(), x)
    dropped, alpha, feature_alpha, leaky = exported.load(exported.export(model, x))(x)
    kept = dropped[..., :1] != 0
    support.assert_close(dropped, x * kept / 0.75)
    assert abs(kept.float().mean() - 0.75) < 0.03
    for y in (alpha, feature_alpha):
        assert abs(y.mean()) < 0.05 and abs(y.std() - 1) < 0.05
    assert abs((feature_alpha.std(2) == 0).float().mean() - 0.25) < 0.03
    slopes = (leaky / x)[x < 0]
    assert 0.25 <= slopes.min() < 0.26 and 0.49 < slopes.max() <= 0.5 and leaky[x > 0].equal(x[x > 0])


@pytest.mark.cpu_only
def test_grouped_product_without_fallback():
    ends = torch.tensor([3, 3, 8], dtype=torch.int32)
    support.check(
        lambda x, w: torch._grouped_mm(x, w, ends), *(torch.randn(*n).bfloat16() for n in ((8, 8), (3, 8, 8)))
    )
