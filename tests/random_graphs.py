"""Seeded random programs of views, arithmetic, reductions, products and mutation.

Every value is a small whole number, so the order of a sum does not matter and results compare exactly.
`python tests/random_graphs.py FIRST LAST` checks a range of seeds, and prints the programs that fail.
"""

import random
import sys
import traceback

import torch

from support import assert_same, compile_whole, default_device

SIZES = [1, 2, 3, 4, 6, 8, 16, 17, 24, 33]
DTYPES = [torch.float32] * 4 + [torch.float64, torch.int64, torch.int32, torch.int16]
MAX_ELEMENTS = 60_000


def view(rng, x, tensor, _other):
    rank = tensor.dim()
    a, b = rng.randrange(rank), rng.randrange(rank)
    size = tensor.shape[a]
    factor = rng.choice([f for f in range(1, size + 1) if size % f == 0])
    return rng.choice(
        [
            f"{x}.transpose({a}, {b})",
            f"{x}.permute({rng.sample(range(rank), rank)})",
            f"{x}.flatten({min(a, b)}, {max(a, b)})",
            f"{x}.unflatten({a}, (-1, {factor}))",
            f"{x}.reshape(-1, {factor})",
            f"{x}.movedim({a}, 0)[{rng.randrange(size)}::{rng.randint(1, 3)}]",
            f"{x}.select({a}, -1).unsqueeze({b})",
            f"{x}.unsqueeze(0).expand(2, *{x}.shape)",
            f"{x}.flip({a})",
            f"{x}.roll(1, {a})",
            f"{x}.contiguous()",
            f"{x}.repeat_interleave(2, {a})",
            f"torch.nn.functional.pad({x}, (1, 2), value=3)",
        ]
    )


def arithmetic(rng, x, _tensor, y):
    return rng.choice(
        [
            f"{x} + {y}",
            f"{x} - {y}.transpose(0, -1)",
            f"{x} + {y}.reshape({x}.shape)",
            f"({x} * {y}).clamp(-9, 9)",
            f"torch.where({x} > {y}, {x}, -{y})",
            f"torch.maximum({x}, {y})",
            f"{x}.abs() - 2",
            f"{x} % 5",
            f"{x}.to({rng.choice(DTYPES)})",
            f"{x}.to(torch.bfloat16).to({x}.dtype)",
            f"{x} + torch.arange({x}.shape[-1], device={x}.device)",
        ]
    )


def reduction(rng, x, tensor, y):
    axes = rng.sample(range(tensor.dim()), rng.randint(1, tensor.dim()))
    return rng.choice(
        [
            f"{x}.sum({axes}, keepdim={rng.random() < 0.7}) % 7",
            f"{x} - {x}.amax({axes}, keepdim=True)",
            f"({y} + {x}.sum({axes}, keepdim=True)) % 11",
            f"{x}.amin({axes[0]})",
            f"{x}.argmax({axes[0]}, keepdim=True)",
            f"{x}.cumsum({axes[0]}) % 7",
            f"{x}.sort({axes[0]}).values",
        ]
    )


def product(rng, x, _tensor, y):
    image = f"{x}.float().reshape(1, {x}.shape[0], -1, {x}.shape[-1])"
    taps = rng.choice([1, 3])
    weights = f"{x}.float().new_ones(5, {x}.shape[0], {taps}, {taps})"
    return rng.choice(
        [
            f"({x}.float() @ {y}.float().mT) % 7",
            f"({x}.float().mT @ {y}.float()).clamp(-9, 9)",
            f"torch.conv2d({image}, {weights}, padding={taps // 2}) % 5",
            f"torch.max_pool2d({image}, 3, 2, 1)",
        ]
    )


def rearrangement(rng, x, tensor, y):
    axis = rng.randrange(tensor.dim())
    picks = f"({y}.flatten()[:5].long() % {x}.shape[{axis}])"
    return rng.choice(
        [
            f"torch.cat([{x}, {y}], {axis})",
            f"torch.cat([{x}, -{x}, {y}, {x} + 1], {axis})",
            f"{x}.index_select({axis}, {picks})",
            f"{x}.index_add({axis}, {picks}, {x}.index_select({axis}, {picks}))",
            f"{x}.gather({axis}, {x}.long() % {x}.shape[{axis}])",
        ]
    )


def mutation(rng, x, _tensor, y):
    return rng.choice(
        [
            f"{x}.add_(1)",
            f"{x}.copy_({y} + 0)",
            f"{x}.sub_({x}.amax(-1, keepdim=True))",
            f"{x}[..., :1].fill_(2)",
            f"{x}.copy_({x}.flip(-1))",
            f"{x}.masked_fill_({y} > 0, 1)",
        ]
    )


MAKERS = [view] * 4 + [arithmetic] * 4 + [reduction] * 3 + [product, rearrangement, mutation]


def make_input(rng, shape):
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else list(range(len(shape)))
    generator = torch.Generator().manual_seed(rng.randrange(1 << 30))
    values = torch.randint(-4, 5, [shape[i] for i in order], generator=generator, device="cpu")
    return values.to(rng.choice(DTYPES)).permute([order.index(i) for i in range(len(shape))])


def overlaps_itself(tensor):
    return any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def generate(seed):
    """Returns the source of a function `fn`, and its arguments."""
    rng = random.Random(seed)
    shape = [rng.choice(SIZES) for _ in range(rng.randint(1, 3))]
    args = [make_input(rng, shape) for _ in range(3)]
    values = {f"v{i}": x.clone() for i, x in enumerate(args)}
    lines = [f"def fn({', '.join(values)}):"]
    for _ in range(rng.randint(8, 40)):
        x = rng.choice(list(values)[-3:] if rng.random() < 0.7 else list(values))
        maker = rng.choice(MAKERS)
        if maker is mutation and overlaps_itself(values[x]):
            continue
        text = maker(rng, x, values[x], rng.choice(list(values)))
        try:
            with torch.device("cpu"):
                result = eval(text, {"torch": torch}, values)
        except (RuntimeError, IndexError):
            continue  # the shapes do not fit
        if maker is mutation:
            lines.append(f"    {text}")
        elif 1 <= result.dim() <= 5 and 0 < result.numel() <= MAX_ELEMENTS:
            lines.append(f"    v{len(values)} = {text}")
            values[f"v{len(values)}"] = result
    returned = [*rng.sample(list(values), 3), list(values)[-1]]
    return "\n".join([*lines, f"    return {', '.join(returned)}"]), args


def check_seed(seed, **options):
    source, args = generate(seed)
    args = [x.to(default_device()) for x in args]
    namespace = {"torch": torch}
    exec(source, namespace)
    torch.compiler.reset()
    compiled = compile_whole(namespace["fn"], dynamic=seed % 4 == 3, **options)
    assert_same(compiled, namespace["fn"], *args, tolerance=0)


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check_seed(number)
        except Exception:
            print(f"seed {number}\n{generate(number)[0]}\n{traceback.format_exc(0)[:600]}", flush=True)
