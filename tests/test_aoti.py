"""Code written for AOTInductor, after a change of import."""

import copy
import io
import os
import zipfile

import pytest
import torch
from torch.export import Dim

from braze import aoti
from packages import cmake_build, export, export_mlp, mlp
from support import assert_close, default_device


@pytest.fixture(scope="module")
def eager():
    return mlp()


@pytest.fixture(scope="module")
def program(eager):
    return export_mlp(eager)


def test_to_a_path_to_the_cache_and_to_a_buffer(program, eager, tmp_path):
    configs = {"aot_inductor.metadata": {"colour": "red"}, "max_autotune": True}
    path, buffer, x = str(tmp_path / "model.pt2"), io.BytesIO(), torch.randn(7, 6)
    with aoti.fresh_inductor_cache():
        assert aoti.aoti_compile_and_package(program, package_path=path, inductor_configs=configs) == path
    assert aoti.aoti_compile_and_package(program, package_path=buffer) is buffer
    assert buffer.tell() == 0
    cached = aoti.aoti_compile_and_package(program)
    assert cached.startswith(os.environ["BRAZE_CACHE_DIR"])
    for source in (path, buffer, buffer, cached):
        assert_close(aoti.aoti_load_package(source)(x), eager(x))
    metadata = aoti.load_package(path, "model", run_single_threaded=True, num_runners=2).get_metadata()
    assert (metadata["colour"], metadata["AOTI_DEVICE_KEY"]) == ("red", default_device().type)


def test_several_methods_keep_their_ranges_and_metadata(program, eager, tmp_path):
    def join(a, b, flip):
        return torch.cat([b, a] if flip else [a, b])

    args = (torch.randn(2, 4), torch.randn(3, 4), True)
    shapes = ({0: Dim("a", min=1, max=10)}, {0: Dim("b", min=1, max=20)}, None)
    options = {"aot_inductor.package": True, "aot_inductor.output_path": "somewhere"}
    files = {
        "join": aoti.aot_compile(export(join, *args, dynamic_shapes=shapes).module(), args, options=options),
        "mlp": aoti.aot_compile(
            program.module(),
            (torch.randn(1, 6),),
            options=options | {"aot_inductor.metadata": {"kind": "mlp"}},
        ),
    }
    path = aoti.package_aoti(tmp_path / "both.pt2", files)
    first, second = aoti.load_package(path, "join"), aoti.load_package(path, "mlp")
    args, x = (torch.randn(1, 4), torch.randn(20, 4), True), torch.randn(9, 6)
    assert_close([first(*args), second(x)], [join(*args), eager(x)])
    with pytest.raises(RuntimeError, match=r"input .a..*11.*10"):
        first(torch.randn(11, 4), *args[1:])
    assert second.get_constant_fqns() == list(eager.state_dict())
    assert [model.get_metadata().get("kind") for model in (first, second)] == [None, "mlp"]
    assert_close(aoti.load_package(aoti.package_aoti(io.BytesIO(), files["mlp"]))(x), eager(x))


def test_a_bare_file_and_a_model_with_no_inputs(tmp_path):
    options = {"aot_inductor.output_path": str(tmp_path / "model.so")}
    path = aoti.aot_compile(export(lambda: torch.arange(3) * 2).module(), (), options=options)
    assert path == str(tmp_path / "model.so")
    assert_close(aoti.aot_load(path, default_device().type)(), torch.tensor([0, 2, 4]))


def test_constants(program):
    configs = {"always_keep_tensor_constants": True, "aot_inductor.package_constants_in_so": False}
    model = aoti.load_package(aoti.aoti_compile_and_package(program, inductor_configs=configs))
    owner, x = mlp(), torch.randn(4, 6)
    with pytest.raises(RuntimeError, match="weight"):
        model(x)
    with pytest.raises(RuntimeError, match=r"0\.weight"):
        model.load_constants({"0.bias": owner[0].bias}, check_full_update=True)
    on_host = {name: value.cpu() for name, value in owner.state_dict().items()}
    model.load_constants(on_host, check_full_update=True, allow_h2d_copy=True)
    twin, before = copy.deepcopy(model), owner(x)
    model.load_constants({"2.weight": owner[2].weight}, check_full_update=False, user_managed=True)
    owner[2].weight.data *= 3.7
    assert_close([model(x), twin(x)], [owner(x), before])


def test_package_cpp_only(program, eager, tmp_path):
    configs = dict.fromkeys(
        [
            "aot_inductor.package_cpp_only",
            "aot_inductor.embed_kernel_binary",
            "aot_inductor.emit_multi_arch_kernel",
        ],
        True,
    )
    path, x = aoti.aoti_compile_and_package(program, inductor_configs=configs), torch.randn(4, 6)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
        project = tmp_path / archive.namelist()[0].split("/")[0] / "data/aotinductor/model"
    library = cmake_build(project, project / "build") / "libaoti_model.so"
    assert not list(tmp_path.rglob(f"*.{aoti.get_kernel_bin_format('cuda')}"))
    assert_close(
        [aoti.aot_load(library, default_device().type)(x), aoti.load_package(path)(x)], [eager(x)] * 2
    )


def test_wrong_options(program):
    for configs, message in [
        ({"aot_inductor.metdata": {}}, r"unknown option 'aot_inductor\.metdata'"),
        ({"aot_inductor.output_path": "a"}, "package_path"),
        (
            {"aot_inductor.package_cpp_only": True, "aot_inductor.model_name_for_generated_files": "a/b"},
            "a/b",
        ),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            aoti.aoti_compile_and_package(program, inductor_configs=configs)
    with pytest.raises(ValueError, match="aot_compile"):
        aoti.package_aoti(io.BytesIO(), ["model.wrapper.so"])
