"""braze.package and braze.load, from the user's side."""

import collections
import copy
import dataclasses
import gzip
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import braze
from packages import export, export_mlp, mlp, packaged, run_without_torch
from support import assert_close

METADATA = {"licence": "MIT", 'caf\u00e9 "${x}"\n': "*/ \\ %s \U0001f600"}


@pytest.fixture(scope="module")
def eager():
    return mlp()


@pytest.fixture(scope="module")
def program(eager):
    return export_mlp(eager)


@pytest.fixture(scope="module")
def content(program):
    return braze.package(program, io.BytesIO(), metadata=METADATA).getvalue()


@pytest.fixture
def model(content):
    return braze.load(content)


def host(tensor):
    return tensor.cpu().numpy()


# Calls


def test_every_size_in_the_range(model, eager):
    for batch in (1, 2, 17, 50):
        x = torch.randn(batch, 6)
        assert_close(model(x), eager(x))
        assert_close(model(input=x), eager(x))


def test_numpy_in_gives_numpy_out_that_outlives_the_model(content, eager):
    x = torch.randn(5, 6)
    model = braze.load(content)
    result, later = model(host(x)), model(host(-x))
    del model
    assert type(result) is np.ndarray
    assert result.flags.writeable
    np.testing.assert_allclose([result, later], [host(eager(x)), host(eager(-x))], atol=1e-5)


def test_any_strides_alignment_and_byte_order(model, eager):
    x = torch.randn(5, 6)
    for view in (
        x.t().contiguous().t(),
        torch.stack([x, x], 2)[..., 1],
        x[:1].expand(5, 6),
        torch._neg_view(x),
    ):
        assert_close(model(view), eager(view))
    array = host(x)
    packed = np.zeros(array.shape, [("flag", "u1"), ("value", "f4")])
    packed["value"] = array
    shifted = np.frombuffer(b"." + array.tobytes(), "f4", offset=1).reshape(5, 6)
    for view in (
        np.asfortranarray(array),
        array[::-1].copy()[::-1],
        array.astype(">f4"),
        packed["value"],
        shifted,
    ):
        np.testing.assert_array_equal(model(view), model(array))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.randn(4, 6).double(), "float64.*float32"),
        (lambda: np.zeros((4, 6), np.int32), "int32.*float32"),
        (lambda: np.zeros((4, 6), np.complex64), "complex64.*float32"),
        (lambda: torch.randn(4, 6, 1), "3.*2"),
        (lambda: torch.randn([1] * 17), "rank"),
        (lambda: np.zeros([1] * 17, "f4"), "rank"),
        (lambda: torch.randn(4, 7), "7.*6"),
        (lambda: torch.randn(51, 6), "51.*50"),
        (lambda: torch.randn(4, 6).to_sparse(), "sparse"),
        (lambda: torch.randn(4, 6, device="meta"), "meta"),
        (lambda: (0, 13, (4, 6), (6, 1), False), "tuple.*tensor"),
        (lambda: None, "None.*tensor"),
    ],
)
def test_a_wrong_input_is_named_with_what_it_is_and_must_be(model, eager, make, message):
    with pytest.raises(ValueError, match=f"input.*input.*{message}"):
        model(make())
    assert_close(model(x := torch.randn(4, 6)), eager(x))


def nested(pair, table, *, scale, double, repeats):
    x, (y, z) = pair
    total = (x + y * z + table["a"] - table["b"]) * scale * (2 if double else 1)
    return {"total": total.repeat(repeats), "parts": [x.sum(), (None, y.t())], "rows": x.shape[0]}


@pytest.mark.parametrize("strict", [False, True])
def test_nested_keyword_and_fixed_arguments(strict):
    x, y, z, a, b, scale = torch.randn(6, 3).unbind()
    args, kwargs = ((x, [y, z]), {"a": a, "b": b}), {"scale": scale, "double": True, "repeats": 2}
    model = packaged(export(nested, *args, strict=strict, **kwargs))
    result = model(args[0], repeats=2, double=True, table={"b": b, "a": a}, scale=scale)
    assert torch.utils._pytree.tree_structure(result) == torch.utils._pytree.tree_structure(
        nested(*args, **kwargs)
    )
    assert_close(result, nested(*args, **kwargs))

    for changed_args, changes, message in [
        (args, {"double": False}, "double.*False.*True"),
        (args, {"repeats": 3}, "repeats.*3.*2"),
        (args, {"repeats": 2**70}, "repeats.*64 bits"),
        (args, {"other": 1}, "unexpected argument 'other'"),
        (args, {"pair": 1}, "second argument 'pair'"),
        (args[:1], {}, "'table' is missing"),
        ((*args, scale), {}, r"3 positional.*takes \(pair, table, \*, scale, double, repeats\)"),
        (((x, [y]), args[1]), {}, r"pair\[1\] has 1 items, but must have 2"),
        ((args[0], {"a": a, "c": b}), {}, r"table has the keys \['a', 'c'\]"),
        ((x, args[1]), {}, "pair is a Tensor, but must be a tuple of 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(*changed_args, **kwargs | changes)


def test_tuples_as_keys():
    def function(edges):
        return {("a", (1, 2)): edges["a", "b"] * 2, ("b",): edges["b", "a"] + 1}

    edges = {("a", "b"): torch.randn(2), ("b", "a"): torch.randn(2)}
    result, expected = packaged(export(function, edges))(edges), function(edges)
    assert list(result) == list(expected)
    assert_close(result, expected)


@dataclasses.dataclass
class Box:
    low: torch.Tensor
    high: torch.Tensor
    label: torch.Tensor | None = None


Best = collections.namedtuple("Best", "value index")
torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


@pytest.mark.cpu_only
def test_registered_classes_and_their_stand_ins_without_torch(tmp_path):
    from transformers.modeling_outputs import CausalLMOutput

    def function(box):
        ordered = collections.OrderedDict(z=box.low * 3)
        best = Best(*box.low.max(0))
        return CausalLMOutput(logits=box.high - box.low), Box(-box.high, -box.low), best, ordered

    box = Box(torch.ones(3), torch.full((3,), 5.0))
    program = export(function, box)
    path = braze.package(program, tmp_path / "model.brz")
    result = braze.load(path)(box)
    assert list(map(type, result)) == list(map(type, function(box)))
    assert_close(result, program.module()(box))
    script = """
import braze, numpy as np
output, box, best, ordered = braze.load(sys.argv[1])({"low": np.ones(3, "f4"), "high": np.full(3, 5, "f4")})
print(output.logits, output[0], output["logits"], box.low, best[0], ordered["z"])
"""
    assert (
        run_without_torch(script, path) == "[4. 4. 4.] [4. 4. 4.] [4. 4. 4.] [-5. -5. -5.] 1.0 [3. 3. 3.]\n"
    )


def test_numpy_scalars_as_tensors_of_rank_zero():
    model = packaged(export(lambda x, y: x * y, torch.tensor(1.0).double(), torch.tensor(1.0)))
    assert model(np.float64(1.5), np.array(3, np.float32)) == 4.5


def test_sizes_that_depend_on_each_other_and_tensors_made_from_them():
    def function(x, y, count):
        return x[:, None] * torch.tensor(y.size(0), dtype=torch.float).sqrt() + y + count, y.shape[0] + count

    length = Dim("length", min=2, max=9)
    shapes = {"x": {0: length}, "y": {0: 2 * length + 1}, "count": Dim.DYNAMIC}
    model = packaged(export(function, torch.randn(3), torch.randn(7), 4, dynamic_shapes=shapes))
    args = (torch.randn(5), torch.randn(11), 6)
    assert_close(model(*args), function(*args))
    assert_close(model(*args[:2], np.int64(6)), function(*args))
    with pytest.raises(ValueError, match=r"input .y..*13.*11"):
        model(torch.randn(5), torch.randn(13), 6)


def test_every_dtype_comes_back():
    # Older releases of PyTorch cannot save the two widest unsigned types.
    unsaved = () if torch.__version__ >= "2.13" else ("uint32", "uint64")
    names = [name for name in braze._native.DTYPE_NAMES if name not in unsaved]
    dtypes = [getattr(torch, name) for name in names]

    def function(x):
        return [x.to(dtype) for dtype in dtypes], x[:0] + 1, x.t() * 2

    x = torch.arange(6.0).reshape(2, 3)
    model = packaged(export(function, x))
    assert_close(model(x), function(x))
    assert model(x)[2].stride() == function(x)[2].stride()
    ml_dtypes = pytest.importorskip("ml_dtypes")
    arrays = model(host(x))[0]
    assert [array.dtype.name for array in arrays] == names
    assert arrays[dtypes.index(torch.bfloat16)][1, 2] == ml_dtypes.bfloat16(5)


def test_an_input_that_is_written_to_and_an_index_out_of_range():
    def function(x, index):
        return x.add_(1)[index]

    model = packaged(export(function, torch.zeros(3), torch.tensor([0, 2])))
    x, array = torch.zeros(6), np.zeros(3, "f4")
    model(x[::2], torch.tensor([0, 2]))
    assert (x.tolist(), x._version) == ([1, 0, 1, 0, 1, 0], 1)
    assert model(array, np.array([0, -1])).tolist() == [1, 1]
    assert array.tolist() == [1, 1, 1]
    with pytest.raises(IndexError):
        model(array, np.array([0, 3]))
    array.flags.writeable = False
    with pytest.raises(ValueError, match=r"input .x..*read-only"):
        model(array, np.array([0, 2]))


def test_each_call_draws_new_random_numbers():
    x = torch.ones(4000)
    model = packaged(export(nn.Dropout(0.5), x))
    first, second = model(x), model(x)
    assert not torch.equal(first, second)
    assert 0.9 < first.mean() < 1.1


def test_threads_share_one_model(model, eager):
    inputs = [torch.randn(1 + i % 50, 6) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(model, inputs)), list(map(eager, inputs)))


# Making and opening packages


def test_a_path_needs_no_cache_and_a_model_no_file(program, content, eager, tmp_path):
    path, x = tmp_path / "mod\u00e8le 1.brz", torch.randn(4, 6)
    with braze.aoti.fresh_cache():
        assert braze.package(program, path, metadata=METADATA) == path
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == content
    model = braze.load(str(path))
    path.unlink()
    assert model.metadata == METADATA
    assert_close([model(x), copy.deepcopy(model)(x)], [eager(x)] * 2)


def test_a_buffer_loads_many_times(program, eager, tmp_path):
    with open(tmp_path / "file", "w+b") as file:
        file.write(bytes(1 << 20))
        file.seek(0)
        braze.package(program, file)
        for source in (file, file, tmp_path / "file"):
            assert_close(braze.load(source)(x := torch.randn(4, 6)), eager(x))


def test_a_buffer_may_be_compressed_or_have_other_bytes_first(program, eager, tmp_path):
    with gzip.open(tmp_path / "model.brz.gz", "wb") as file:
        braze.package(program, file)
    (prefixed := io.BytesIO()).write(b"header")
    with gzip.open(tmp_path / "model.brz.gz") as file:
        for source in (file, braze.package(program, prefixed)):
            assert_close(braze.load(source)(x := torch.randn(4, 6)), eager(x))


def test_methods_share_equal_weights(program, eager):
    def weight_entries(buffer):
        return [name for name in zipfile.ZipFile(buffer).namelist() if name.startswith("weights/")]

    x, name = torch.randn(4, 6), 'the "first" ../layer'
    both = braze.package({"model": program, name: export(copy.deepcopy(eager[0]), x)}, io.BytesIO())
    assert len(weight_entries(both)) == len(eager.state_dict())
    assert_close([braze.load(both)(x), braze.load(both, name)(x)], [eager(x), eager[0](x)])
    with pytest.raises(ValueError, match=r"second.*model.*first"):
        braze.load(both, "second")


@pytest.mark.cpu_only
def test_the_best_target_is_picked_and_none_is_refused(program, eager, model):
    chosen = packaged(program, targets=["portable", model.target])
    assert chosen.target == model.target
    assert_close(chosen(x := torch.randn(4, 6)), eager(x))
    with pytest.raises(RuntimeError, match=r"z80.*x86-64-v3"):
        packaged(program, targets=["z80"])
    with pytest.raises(RuntimeError, match="sm_90"):
        braze.load(braze.package(program, io.BytesIO(), targets="sm_90"), device="cpu")


def test_an_operator_that_only_pytorch_can_decompose():
    def function(x, y):
        return torch.gradient(x * y), nn.functional.pixel_shuffle(x.reshape(1, 4, 1, 1), 2)

    args = torch.randn(2, 2, 2).unbind()
    assert_close(packaged(export(function, *args))(*args), function(*args))


def test_missing_operators_are_all_listed_and_the_old_package_stays(tmp_path):
    class Odd(nn.Module):
        def forward(self, x):
            return torch.linalg.matrix_exp(x), torch.linalg.svdvals(x)

    path = tmp_path / "model.brz"
    path.write_text("old")
    with pytest.raises(RuntimeError) as raised:
        braze.package(export(Odd(), torch.eye(3)), path)
    assert all(text in str(raised.value) for text in ("matrix_exp", "svd", "test_packages.py")), raised.value
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_wrong_arguments(program, content, tmp_path):
    class Full(io.BytesIO):
        def write(self, piece):
            raise OSError("no room")

    for call, error, message in [
        (lambda: braze.package(mlp(), io.BytesIO()), TypeError, "torch.export.export"),
        (lambda: braze.package({}, io.BytesIO()), ValueError, "at least one"),
        (lambda: packaged(program, metadata={"size": 3}), TypeError, "strings"),
        (lambda: packaged(program, targets={"other": "sm_90"}), ValueError, "'other'"),
        (lambda: packaged(program, quantize=torch.int8), TypeError, "quantize is 'int8' or None"),
        (lambda: braze.package(program, io.StringIO()), TypeError, "binary file"),
        (lambda: braze.load(io.StringIO("PK")), TypeError, "binary file"),
        (lambda: braze.verify(braze.load(content), torch.ones(4, 6)), TypeError, "no eager model"),
        (lambda: braze.package(program, tmp_path / "no/model.brz"), OSError, "no/model.brz"),
        (lambda: braze.package(program, Full()), OSError, "no room"),
        (lambda: braze.load(tmp_path / "missing.brz"), FileNotFoundError, "missing.brz"),
        (lambda: braze.load(content, weight_budget="a lot"), ValueError, "number of bytes"),
        (lambda: braze.load(content, device="mps"), ValueError, "'mps'"),
    ]:
        with pytest.raises(error, match=message):
            call()


def rezipped(content, change_manifest):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(
                name, json.dumps(json.loads(data) | change_manifest) if name == "manifest.json" else data
            )
    return buffer


def test_a_damaged_or_newer_package_is_named_as_such(content, program, eager):
    damaged = bytearray(content)
    damaged[content.index(host(eager[2].weight).tobytes()) + 9] ^= 4
    torch.export.save(program, exported := io.BytesIO())
    for source, message in [
        (content[: len(content) // 2], "truncated"),
        (damaged, "checksum"),
        (rezipped(content, {"version": 99}), "version 99"),
        (exported, "braze compile"),
        (b"", "empty"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            braze.load(source)
