"""The C compiler and the disk cache, as a user of the backend meets them."""

import os
import shlex
import subprocess
import sys

import pytest
import torch

from support import check

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("empty_cache")]

PROGRAM = """
import torch
x = torch.randn(5, 9)
fn = lambda x: x.softmax(-1) * 3
torch.testing.assert_close(torch.compile(fn, backend="braze")(x), fn(x))
"""


def compile_once(scale=3, **options):
    return check(lambda x: x.softmax(-1) * scale, torch.randn(5, 9), **options)


def test_missing_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(RuntimeError, match="no-such-compiler"):
        compile_once()
    compile_once(reference=True)


def test_failing_compiler_shows_its_output(use_compiler):
    use_compiler("echo 'the licence has expired' >&2; exit 3")
    with pytest.raises(RuntimeError, match="the licence has expired"):
        compile_once()


def test_warm_cache_runs_no_compiler(use_compiler, tmp_path):
    log = tmp_path / "ran"
    use_compiler(f'touch {shlex.quote(str(log))}; exec cc "$@"')
    assert not compile_once().cache_hit
    log.unlink()
    assert compile_once().cache_hit
    assert not log.exists()


def test_graph_and_target_are_in_the_key():
    records = [compile_once(), compile_once(scale=4), compile_once(target="portable")]
    assert [record.cache_hit for record in records] == [False, False, False]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    ],
    ids=["empty", "truncated", "flipped"],
)
def test_damaged_entry_is_rebuilt(empty_cache, damage):
    compile_once()
    for path in empty_cache.rglob("*"):
        if path.is_file() and path.stat().st_size > 99:
            path.write_bytes(damage(path.read_bytes()))
    assert [compile_once().cache_hit, compile_once().cache_hit] == [False, True]


def test_cache_is_private(empty_cache):
    compile_once()
    assert os.stat(empty_cache).st_mode & 0o077 == 0


def test_unusable_cache_is_no_error(empty_cache):
    empty_cache.write_text("a file where the folder should be")
    assert not compile_once().cache_hit


@pytest.mark.slow
def test_processes_fill_the_cache_at_once():
    children = [subprocess.Popen([sys.executable, "-c", PROGRAM]) for _ in range(3)]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert compile_once(fallback=True).cache_hit
