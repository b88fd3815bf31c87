"""The steps of a random program. Each maker returns Python text, which may well not fit its operands."""

import torch

DTYPES = [torch.float32] * 5 + [torch.float64, torch.int64, torch.int32, torch.int16]
NARROW_DTYPES = [torch.bfloat16, torch.float16, torch.int8, torch.uint8, torch.bool]


def view(rng, x, tensor, _other):
    rank = tensor.dim()
    a, b = rng.randrange(rank), rng.randrange(rank)
    size = max(tensor.shape[a], 1)
    factor = rng.choice([f for f in range(1, min(size, 64) + 1) if size % f == 0])
    strides = tuple(rng.choice([0, 1, 1, 2, 3, factor]) for _ in range(2))
    return rng.choice(
        [
            f"{x}.transpose({a}, {b})",
            f"{x}.permute({rng.sample(range(rank), rank)})",
            f"{x}.flatten({min(a, b)}, {max(a, b)})",
            f"{x}.unflatten({a}, (-1, {factor}))",
            f"{x}.reshape(-1, {factor})",
            f"{x}.movedim({a}, 0)[{rng.randrange(size)}::{rng.randint(1, 3)}]",
            f"{x}[{':, ' * a}{rng.choice(['1:', '2:', ':-2', '1:-1', '-3:', '::2'])}]",
            f"{x}.select({a}, -1).unsqueeze({b})",
            f"{x}.unsqueeze({b}).expand(*{x}.shape[:{b}], 2, *{x}.shape[{b}:])",
            f"{x}.diagonal({rng.randint(-2, 2)}, {a}, {b})",
            f"{x}.unfold({a}, {rng.randint(1, 3)}, {rng.randint(1, 3)})",
            f"{x}.chunk(2, {a})[-1]",
            f"{x}.flatten().clone().as_strided(({factor}, {rng.randint(1, 9)}), {strides})",
        ]
    )


def movement(rng, x, tensor, y):
    axis = rng.randrange(tensor.dim())
    return rng.choice(
        [
            f"{x}.flip({axis})",
            f"{x}.roll({rng.randint(-9, 9)}, {axis})",
            f"{x}.contiguous()",
            f"{x}.clone()",
            f"{x}.repeat_interleave({rng.randint(2, 3)}, {axis})",
            f"{x}.tile(2)",
            f"{x}.tril({rng.randint(-2, 2)})",
            f"F.pad({x}, ({rng.randint(-1, 2)}, {rng.randint(-1, 2)}), value={rng.choice([0, 3])})",
            f"F.pad({x}, (1, 2), '{rng.choice(['reflect', 'replicate', 'circular'])}')",
            f"torch.cat([{x}, {y}], {axis})",
            f"torch.cat([{x}, -{x}, {y}, {x} + 1], {axis})",
            f"torch.stack([{x}, {y}], {rng.choice([axis, -1])})",
            f"torch.stack([{x}, {y}, {x}, {y} - 1, {x}], {rng.choice([axis, -1])})",
        ]
    )


def arithmetic(rng, x, _tensor, y):
    return rng.choice(
        [
            f"{x} + {y}",
            f"{x} - {y}.transpose(0, -1)",
            f"{x} + {y}.reshape({x}.shape)",
            f"{x} - {y}.flatten()[-1]",
            f"{x} * {y}",
            f"torch.where({x} > {y}, {x}, -{y})",
            f"torch.maximum({x}, {y})",
            f"{x}.abs() - 2",
            f"{x}.relu()",
            f"{x} % 5",
            f"{x}.long() // {rng.choice([-3, 2, 5])}",
            f"{x}.to({rng.choice(DTYPES)})",
            f"{x} + torch.arange({x}.shape[-1], device={x}.device) % 5",
        ]
    )


def narrowing(rng, x, _tensor, y):
    dtype = rng.choice(NARROW_DTYPES)
    return rng.choice([f"{x}.long().to({dtype})", f"({x} * 77).long().to({dtype}).long() % 9", f"{x} < {y}"])


def reduction(rng, x, tensor, y):
    axes = rng.sample(range(tensor.dim()), rng.randint(1, tensor.dim()))
    return rng.choice(
        [
            f"{x}.sum({axes}, keepdim={rng.random() < 0.7})",
            f"{x} - {x}.amax({axes}, keepdim=True)",
            f"{y} + {x}.sum({axes}, keepdim=True) % 11",
            f"({x} * {y}).sum({axes[0]})",
            f"{x}.amin({axes[0]})",
            f"{x}.max({axes[0]}, keepdim=True)[{rng.randrange(2)}]",
            f"{x}.argmin({axes[0]})",
            f"({x} > 3).any({axes[0]}, keepdim=True) + {x}",
            f"{x}.cumsum({axes[0]})",
            f"{x}.cummax({axes[0]})[{rng.randrange(2)}]",
            f"{x}.sort(dim={axes[0]}, stable=True)[{rng.randrange(2)}]",
        ]
    )


def weights(rng, source, *sizes):
    """Of any sizes, from the elements of another value."""
    count = " * ".join(map(str, sizes))
    picks = f"torch.arange({count}, device={source}.device) * {rng.choice([1, 7])} % {source}.numel()"
    return f"{source}.float().flatten()[{picks}].view({', '.join(map(str, sizes))})"


def product(rng, x, _tensor, y):
    columns = rng.choice([1, 5, 16, 40])
    linear = f"F.linear({x}.float(), {weights(rng, 'v0', columns, f'{x}.shape[-1]')}"
    return rng.choice(
        [
            f"{x}.float() @ {y}.float().mT",
            f"{x}.float().mT @ {y}.float()",
            f"{x} @ {y}.to({x}.dtype).mT",
            f"{x}.float() @ {x}.float().mT",
            f"{linear})",
            f"{linear}, {weights(rng, y, columns)}).relu()",
        ]
    )


def window(rng, x, tensor, y):
    image = f"{x}.float().reshape(1, {x}.shape[0], -1, {x}.shape[-1])"
    image, channels = (f"{x}.float()", f"{x}.shape[1]") if tensor.dim() == 4 else (image, f"{x}.shape[0]")
    taps, outputs, source = rng.choice([1, 2, 3, 3, 3, 5]), rng.choice([3, 16, 32]), rng.choice(["v0", y])
    steps = f"stride={rng.choice([1, 1, 2])}, padding={rng.choice([0, taps // 2, taps // 2])}"
    dense = f"{weights(rng, source, outputs, channels, taps, taps)}, {steps}"
    return rng.choice(
        [
            f"F.conv2d({image}, {dense}, dilation={rng.choice([1, 2])})",
            f"F.conv2d({image}, {dense}, bias={weights(rng, source, outputs)}).clamp(-6, 6)",
            f"F.conv2d({image}, {weights(rng, source, channels, 1, taps, taps)}, {steps}, groups={channels})",
            f"F.conv_transpose2d({image}, {weights(rng, source, channels, outputs, taps, taps)}, {steps})",
            f"F.max_pool2d({image}, {taps}, {steps}, ceil_mode={rng.random() < 0.5})",
            f"F.avg_pool2d({image}, {taps}, {steps}, divisor_override=1)",
            f"F.interpolate({image}, scale_factor={rng.choice([2.0, 1.5, 0.7])})",
        ]
    )


def layer(rng, x, tensor, y):
    """Of a network for images, where convolutions are chained or take Winograd's tiles."""
    channels, outputs = tensor.shape[1], rng.choice([8, 32, 48, 75])
    taps, groups = rng.choice([(1, 1), (1, 1), (3, 1), (3, channels), (3, channels), (5, channels)])
    outputs = outputs if groups == 1 else channels
    steps = f"stride={rng.choice([1, 1, 1, 2])}, padding={rng.choice([0, taps // 2, taps // 2])}"
    filters = f"{weights(rng, 'v0', outputs, channels // groups, taps, taps)}, {weights(rng, 'v0', outputs)}"
    result = f"F.conv2d({x}.float(), {filters}, {steps}, groups={groups})"
    return rng.choice([f"{result}.clamp(-3, 6)"] * 3 + [f"{result}.clamp(-3, 3) + {rng.choice([x, y])}"])


def positions(x, axis, source):
    return f"({source}.flatten()[:5].long() % {x}.shape[{axis}])"


def indexing(rng, x, tensor, y):
    axis = rng.randrange(tensor.dim())
    picks, places = positions(x, axis, y), f"{x}.long() % {x}.shape[{axis}]"
    reduce = f"'{rng.choice(['sum', 'amax', 'amin'])}', include_self={rng.random() < 0.5}"
    return rng.choice(
        [
            f"{x}.index_select({axis}, {picks})",
            f"{x}[{':, ' * axis}{picks} - 1]",
            f"{x}.index_add({axis}, {picks}, {x}.index_select({axis}, {picks}))",
            f"{x}.index_fill({axis}, {picks}, 3)",
            f"{x}.gather({axis}, {places})",
            f"{x}.scatter({axis}, {places}, 2)",
            f"{x}.float().scatter_reduce({axis}, {places}, {y}.float(), {reduce})",
            f"{x}.select_scatter({y}.to({x}.dtype).select({axis}, 0), {axis}, -1)",
        ]
    )


def mutation(rng, x, tensor, y):
    axis = rng.randrange(tensor.dim())
    picks = positions(x, axis, y)
    return rng.choice(
        [
            f"{x}.add_(1)",
            f"{x}.neg_()",
            f"{x}.copy_({y} + 0)",
            f"{x}.add_({y}.to({x}.dtype).clamp(-2, 2))",
            f"{x}.sub_({x}.amax({axis}, keepdim=True))",
            f"{x}[..., :1].fill_(2)",
            f"{x}.select({axis}, 0).copy_({x}.select({axis}, -1).clone())",
            f"{x}[1:].copy_({x}[:-1].clone())",
            f"{x}.copy_({x}.flip({axis}))",
            f"{x}.copy_({x}.mT.clone())",
            f"{x}.masked_fill_({y} > 0, 1)",
            f"{x}.index_fill_({axis}, {picks}, 3)",
            f"{x}.index_add_({axis}, {picks}, {x}.index_select({axis}, {picks}))",
        ]
    )


MAKERS = [view, arithmetic] * 4 + [reduction] * 3 + [movement, mutation] * 2 + [product, window, indexing]
