"""Packages from C: the installed runtime, and the CMake project of sources=True."""

import os
import re
import shlex
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch

import braze
from packages import EXAMPLE, PREFIX, braze_command, cmake_build, export, export_mlp, mlp, run_program

pytestmark = pytest.mark.cpu_only


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds model.brz, an input x.npy and its answer y.npy."""
    folder, eager, x = (
        tmp_path_factory.mktemp("libraries") / "d\u00e9j\u00e0 vu, $x",
        mlp(),
        torch.randn(9, 6),
    )
    folder.mkdir()
    hostile = '")\n#error */ ${oops} @oops@ \\'
    programs = {"model": export_mlp(eager), hostile: export(lambda a: {hostile: a + 1}, x)}
    braze.package(programs, folder / "model.brz", metadata={hostile: hostile}, sources=True)
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", eager(x).numpy())
    return folder


def assert_example_answers(program, folder, **options):
    run_program(program, folder / "model.brz", program.with_suffix(".npy"), folder / "x.npy", **options)
    np.testing.assert_allclose(np.load(program.with_suffix(".npy")), np.load(folder / "y.npy"), atol=1e-5)


def test_the_example_builds_with_cmake(folder, tmp_path):
    assert_example_answers(cmake_build(EXAMPLE, tmp_path) / "run_package", folder)


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_the_example_builds_with_pkg_config(folder, tmp_path, static):
    settings = os.environ | {"PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}
    flags = run_program("pkg-config", "--cflags", "--libs", *["--static"] * static, "braze", env=settings)
    flags = shlex.split(flags.replace("-lbraze_runtime", "-l:libbraze_runtime.a") if static else flags)
    run_program(
        "cc", "-Wall", "-Wextra", "-Werror", EXAMPLE / "run_package.c", *flags, "-o", tmp_path / "main"
    )
    assert_example_answers(
        tmp_path / "main", folder, env={} if static else {"LD_LIBRARY_PATH": PREFIX / "lib"}
    )


def test_the_runtime_is_small_and_stands_alone(tmp_path):
    shared = PREFIX / "lib/libbraze_runtime.so"
    run_program("strip", shared, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size <= 1_000_000
    needed = re.findall(r"NEEDED.*\[(?:lib)?([a-z]+)", run_program("readelf", "--dynamic", shared))
    assert set(needed) <= {"c", "m", "gomp", "omp", "dl", "pthread", "ld"}
    for library, table in ((shared, "--dynamic"), (shared.with_suffix(".a"), "--extern-only")):
        names = re.findall(r"^\w+ \w (\S+)", run_program("nm", "--defined-only", table, library), re.M)
        assert "braze_method_call" in names
        assert [name for name in names if not name.startswith("braze_")] == []


def test_two_copies_of_the_runtime_keep_their_kernels_apart(folder, tmp_path):
    braze.package(export(lambda a: a - 5, torch.randn(9, 6)), tmp_path / "other.brz")
    script = """
import ctypes, sys, numpy, braze
runtime, model, method = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_void_p()
assert runtime.braze_model_open(sys.argv[2].encode(), None, ctypes.byref(model), None) == 0
assert runtime.braze_model_method(model, None, ctypes.byref(method), None) == 0
numpy.testing.assert_allclose(braze.load("model.brz")(numpy.load("x.npy")), numpy.load("y.npy"), atol=1e-5)
"""
    library = PREFIX / "lib/libbraze_runtime.so"
    run_program(sys.executable, "-c", script, library, tmp_path / "other.brz", cwd=folder)


def test_sources_build_a_shared_library_that_needs_no_file(folder):
    zipfile.ZipFile(folder / "model.brz").extractall(folder / "project")
    library = shutil.copy(cmake_build(folder / "project", folder / "build") / "libmodel.so", folder)
    shutil.rmtree(folder / "project")
    np.testing.assert_allclose(
        braze.load(library)(np.load(folder / "x.npy")), np.load(folder / "y.npy"), atol=1e-5
    )
    braze_command("run", "libmodel.so", "x.npy", "-o", "out.npy", cwd=folder)
    np.testing.assert_allclose(np.load(folder / "out.npy"), np.load(folder / "y.npy"), atol=1e-5)
    assert "not a zip" in braze_command("inspect", library, status=1)


def test_sources_build_a_static_library_with_its_kernels_linked_in(folder, tmp_path):
    zipfile.ZipFile(folder / "model.brz").extractall(tmp_path / "scorer")
    (tmp_path / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.22)
project(User C)
set(BRAZE_MODEL_NAME scorer)
set(BUILD_SHARED_LIBS OFF)
add_subdirectory(scorer)
add_executable(main main.c)
target_link_libraries(main PRIVATE scorer)
""")
    example = (EXAMPLE / "run_package.c").read_text().replace("braze_model_open(argv[1], ", "scorer_open(")
    # Precompiled kernels would be loaded from a file in memory.
    no_loading = "int memfd_create(const char *name, unsigned flags) { abort(); }"
    (tmp_path / "main.c").write_text(f"#include <scorer.h>\n{example}\n{no_loading}\n")
    build = cmake_build(tmp_path, tmp_path / "build")
    assert (build / "scorer/libscorer.a").exists()
    assert "braze" not in run_program("readelf", "--dynamic", build / "main")
    assert_example_answers(build / "main", folder)
