"""Tiny models that between them use each feature of an exported program, and each kind of node."""

import torch
from torch import nn
from torch.nn import functional

AUTO = torch.export.Dim.AUTO


class Function(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def state(self, x, y):
    self.total[1:].add_(x.sum(0)[1:])
    y.mul_(2)
    return self.total * self.table, y.t()


def ports(_, pair, *, count, rate, mode, nothing):
    return {"sum": pair[0] * rate + pair[1]["x"], "rest": [count, mode, nothing, True, pair[0].shape[0]]}


def sizes(_, x, y):
    n = x.shape[0]
    torch._check(n % 2 == 0)
    return torch.cat([x, y])[: n // 2].reshape(-1) * (n / 3), torch.arange(torch.sym_max(n, 5))


def regions(self, x):
    with torch.no_grad():
        x = x.sin()
    with torch.autocast("cpu", torch.bfloat16):
        return self.linear(x)


def attention(_, x, mask):
    masked = functional.scaled_dot_product_attention(x, x, x, mask)
    return functional.scaled_dot_product_attention(masked, x, x, is_causal=True)


def indexing(_, x, ids):
    return x[ids].index_add(0, ids, x[:2]), x.gather(1, ids[None]), x.index_put((ids,), x[0])


def images(_, x):
    x = functional.interpolate(functional.pad(x, (1, 1, 0, 1), "reflect"), scale_factor=1.5, mode="bilinear")
    return functional.max_pool2d(x, 2), functional.avg_pool2d(x, 2, 1)


# Of an image and some positions. Each is kept small, so that a mutation is likely to hit an argument.
OPERATORS = {
    "slices": lambda x, _: x[:, 1:, ::2].permute(3, 0, 2, 1).unfold(0, 2, 1).diagonal(1, 0, 1).roll(1, 0),
    "strides": lambda x, _: x.as_strided((2, 3), (4, 1), 1).repeat(2, 1).flip(0).tril(1).unbind(1),
    "updates": lambda x, _: x.slice_scatter(x[:1], 0, 1).select_scatter(x[0], 0, 1).masked_fill(x > 0, 2),
    "scatters": lambda x, ids: x[0, 0].scatter_reduce(1, ids[None], x[1, 1], "amax").index_select(0, ids),
    "pools": lambda x, _: functional.adaptive_avg_pool2d(functional.pixel_unshuffle(x, 2), 3),
    "patches": lambda x, _: functional.unfold(functional.pad(x, (1, 0), value=2.0), 2, 1, 1, 2),
    "grids": lambda x, _: functional.grid_sample(x, x[..., :2], align_corners=False),
    "norms": lambda x, _: functional.group_norm(functional.rms_norm(x, (4,)), 2).softmax(1).norm(dim=0),
    "losses": lambda x, ids: functional.cross_entropy(x[0, :, 0], ids) + functional.one_hot(ids, 3),
    "products": lambda x, _: torch.einsum("abij,abkj->aik", x, x).baddbmm(x[0], x[1], beta=2),
    "joins": lambda x, _: torch.stack(x.chunk(2, 2), 1).narrow(2, 1, 1).squeeze(2).repeat_interleave(2, 1),
    "ranges": lambda x, _: (torch.linspace(0, 1, 4) + torch.eye(4) + x.clamp(0, 1).pow(3)).sort(0),
    "masks": lambda x, ids: (x[x > 0].sum(), torch.nonzero(ids), ids.sum().item()),
    "branches": lambda x, _: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,)),
    "loops": lambda x, ids: torch.while_loop(lambda n, _: n < 3, lambda n, x: (n + 1, x * 2), (ids.sum(), x)),
}


def cases():
    """By name: the model, its arguments, its keyword arguments, and the tensors' dimensions that vary."""
    x, ids, image = torch.ones(4, 3), torch.tensor([0, 1]), torch.ones(2, 2, 4, 4)
    linear, buffer = nn.Linear(3, 2), nn.Buffer(torch.zeros(3))
    keywords = {"count": 3, "rate": 0.5, "mode": "a", "nothing": None}
    convolution = nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ConvTranspose2d(2, 1, 2))
    operators = {
        name: (Function(lambda _, x, ids, f=f: f(x, ids)), (image, ids), {}, [])
        for name, f in OPERATORS.items()
    }
    return operators | {
        "layers": (nn.Sequential(nn.Embedding(4, 3), linear, nn.GELU(), nn.LayerNorm(2)), (ids,), {}, [0]),
        "state": (Function(state, total=buffer, table=torch.ones(3)), (x, x + 1), {}, []),
        "ports": (Function(ports), ([x, {"x": x.long()}],), keywords, []),
        "sizes": (Function(sizes), (x, x + 1), {}, [0]),
        "regions": (Function(regions, linear=linear), (x,), {}, []),
        "convolution": (convolution.eval(), (image,), {}, []),
        "attention": (Function(attention), (image, image[0, 0] > 0), {}, []),
        "indexing": (Function(indexing), (x, ids), {}, []),
        "images": (Function(images), (image,), {}, []),
        "order": (Function(lambda _, x: (x.topk(2), x.cumsum(0), x.argmax(), x.var(1))), (x,), {}, [0]),
        "views": (
            Function(lambda _, x: (x.split(3), x.t()[1].expand(2, 4), x.view(torch.int32))),
            (x,),
            {},
            [],
        ),
        "random": (
            Function(lambda _, x: torch.where(torch.rand_like(x) > 0.5, x, float("inf"))),
            (x,),
            {},
            [],
        ),
    }


def exported(names=None):
    for name, (model, args, kwargs, varying) in cases().items():
        if names is None or name in names:
            shapes = torch.export.ShapesCollection()
            for tensor in args if varying else ():
                shapes[tensor] = dict.fromkeys(varying, AUTO)
            yield name, torch.export.export(model, args, kwargs, dynamic_shapes=shapes if varying else None)


def compile_all():
    for model, args, kwargs, varying in cases().values():
        torch.compiler.reset()
        torch.compile(model, backend="braze", fullgraph=True, dynamic=bool(varying))(*args, **kwargs)

    def training(x):
        x = functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return torch.linalg.inv(functional.conv2d(x, x))

    torch.compile(training, backend="braze")(torch.rand(2, 2, 4, 4, requires_grad=True)).sum().backward()
