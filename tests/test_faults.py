"""Interruptions, forks and huge tensors, as a user of Python meets them. The other faults have C tests."""

import functools
import os
import signal

import numpy
import pytest
import torch
from torch.utils.data import DataLoader

import braze
import packages
from support import assert_close, compile_whole

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def interrupting_compiler(use_compiler, tmp_path, monkeypatch):
    """Sends its parent a SIGINT and hangs. Afterwards its processes and files must be gone."""
    scratch, alive = tmp_path / "scratch", tmp_path / "alive"
    scratch.mkdir()
    os.mkfifo(alive)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(os.open(alive, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        use_compiler('exec 3>"${0%/*}/alive"\nsleep 1000 &\nkill -INT $PPID\nwait')
        monkeypatch.setenv("TMPDIR", str(scratch))
        yield
        os.set_blocking(pipe.fileno(), True)
        assert pipe.read() == b""
    signal.signal(signal.SIGINT, handler)
    assert not list(scratch.glob("braze-*"))


def test_ctrl_c_ends_a_compile_and_the_next_works(interrupting_compiler, monkeypatch):
    compiled, x = compile_whole(lambda x: x.sin() * 17), torch.randn(5)
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    monkeypatch.delenv("CC")
    assert_close(compiled(x), x.sin() * 17)


def test_ctrl_c_ends_packaging_and_leaves_the_old_package(interrupting_compiler, tmp_path):
    program, source, path = (
        packages.export_mlp(packages.mlp()),
        tmp_path / "model.pt2",
        tmp_path / "model.brz",
    )
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        braze.package(program, path)
    torch.export.save(program, source)
    assert packages.braze_command("compile", source, status=-signal.SIGINT) == ""
    assert path.read_text() == "old"


def collate_with(function, threads, rows):
    torch.set_num_threads(threads)
    return function(torch.stack(rows))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers_call_what_was_compiled_and_compile_more(threads):
    data = torch.randn(5, 1 << 17)
    compiled = compile_whole(lambda x: x.tanh() + 1, dynamic=False)
    compiled(data[:2].clone())
    collate = functools.partial(collate_with, compiled, threads)
    loader = DataLoader(
        data, 2, num_workers=1, collate_fn=collate, multiprocessing_context="fork", timeout=600
    )
    assert_close(torch.cat(list(loader)), data.tanh() + 1)
    assert_close(compiled(data[:2].clone()), data[:2].tanh() + 1)


ROWS, COLUMNS = 2**16 + 3, 2**15 + 1


def huge_zeros(dtype):
    """Pages that are only read take no memory."""
    return torch.from_numpy(numpy.zeros((ROWS, COLUMNS), dtype))


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_more_than_two_billion_elements(dynamic):
    def fn(x, rows):
        flat = x.view(-1)
        return x + 1, flat.argmax(), x.amax(0), x[rows], flat[rows * COLUMNS + 5], x.t()[5].cumsum(0)

    x, rows = huge_zeros("uint8"), torch.tensor([ROWS - 1, 0])
    x[0, 5], x[-1, 5], x[-1, -2] = 3, 4, 9
    more, place, columns, *small = compile_whole(fn, dynamic=dynamic)(x, rows)
    assert torch.equal(more.sub_(1), x)
    assert place == x.numel() - 2 > 2**31
    assert_close([columns, *small], [x[-1], x[rows], x[rows, 5], x[:, 5].cumsum(0)])


@pytest.mark.slow
def test_a_matmul_and_a_scatter_past_two_billion_elements():
    def fn(x, rows, vector):
        x[rows] = vector
        return x @ vector, x[:, :64].t() @ x[:, :64]

    x, rows, vector = huge_zeros("float32"), torch.tensor([1, ROWS - 1]), torch.ones(COLUMNS)
    product, square = compile_whole(fn)(x, rows, vector)
    assert_close(product, torch.zeros(ROWS).index_fill(0, rows, COLUMNS))
    assert_close(square, torch.full((64, 64), 2.0))
