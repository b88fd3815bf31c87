"""AOTInductor's names over braze.package and braze.load, so that moving over is a change of import."""

import contextlib
import copy
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braze import _native
from braze._model import Location, Model, load, open_model
from braze._package import Destination, Project, Source, save_until_accepted, write_package

if TYPE_CHECKING:
    import torch
    from torch.export import ExportedProgram

__all__ = [
    "AOTICompiledModel",
    "aot_compile",
    "aot_load",
    "aoti_compile_and_package",
    "aoti_load_package",
    "fresh_cache",
    "fresh_inductor_cache",
    "get_kernel_bin_format",
    "load_package",
    "package_aoti",
]

# Braze always does what the last two ask for.
_OPTIONS: dict[str, Any] = {
    "aot_inductor.package": False,
    "aot_inductor.metadata": {},
    "aot_inductor.output_path": "",
    "aot_inductor.package_constants_in_so": True,
    "aot_inductor.emit_multi_arch_kernel": False,
    "aot_inductor.package_cpp_only": False,
    "aot_inductor.compile_standalone": False,
    "aot_inductor_mode.compile_standalone": False,
    "aot_inductor.model_name_for_generated_files": None,
    "aot_inductor.embed_kernel_binary": True,
    "always_keep_tensor_constants": True,
}
_PROJECT_FOLDER = "archive/data/aotinductor/model"
_PROGRAM_SUFFIX, _RECIPE_SUFFIX = ".program.pt2", ".recipe.json"


def _read_options(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """By their last names. Inductor's other options tune its code, and change nothing here."""
    from braze._torch_export import unknown_inductor_options

    others = [name for name in given or {} if name not in _OPTIONS]
    if others and (unknown := unknown_inductor_options(others)):
        raise ValueError(f"unknown option {unknown[0]!r}; those that Braze heeds are {', '.join(_OPTIONS)}")
    options = {name.rpartition(".")[2]: value for name, value in _OPTIONS.items()}
    return options | {n.rpartition(".")[2]: value for n, value in (given or {}).items() if n in _OPTIONS}


@dataclass
class _Recipe:
    """How one program is to be packaged."""

    metadata: dict[str, str]
    weights: bool
    # The name of the library that the package's CMake project builds, if it has one.
    library: str | None = None
    static: bool = False
    targets: list[str] = field(default_factory=list)


def _make_recipe(program: "ExportedProgram", options: dict[str, Any]) -> _Recipe:
    import torch

    from braze._torch_export import gpu_of, require_values

    recipe = _Recipe(dict(options["metadata"]), bool(options["package_constants_in_so"]))
    require_values(program, recipe.weights)
    recipe.static = bool(options["compile_standalone"])
    if options["package_cpp_only"] or recipe.static:
        recipe.library = options["model_name_for_generated_files"] or "aoti_model"
        if not (recipe.library.isascii() and recipe.library.isidentifier()):
            raise ValueError(f"Invalid AOTI model name {recipe.library!r}: it must be an identifier of C")
    if gpu := gpu_of(program):
        kinds = ("sm", "compute") if options["emit_multi_arch_kernel"] else ("sm",)
        recipe.targets = ["{}_{}{}".format(kind, *torch.cuda.get_device_capability(gpu)) for kind in kinds]
    return recipe


def _write(destination: Location, programs: Mapping[str, tuple[Path, _Recipe]]) -> None:
    sources = [
        Source(name, path, tuple(recipe.targets), recipe.metadata)
        for name, (path, recipe) in programs.items()
    ]
    recipes = [recipe for _, recipe in programs.values()]
    project = next((Project(r.library, r.static, _PROJECT_FOLDER) for r in recipes if r.library), None)
    write_package(sources, destination, {}, weights=any(r.weights for r in recipes), project=project)


def _compile(program: "ExportedProgram", recipe: _Recipe, saved: Path, destination: Location) -> None:
    save_until_accepted([(program, saved)], lambda: _write(destination, {"model": (saved, recipe)}))


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("BRAZE_CACHE_DIR") or Path(home, "braze"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.absolute()


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="aoti-", dir=parent))


def aoti_compile_and_package(
    exported_program: "ExportedProgram",
    _args: object = None,
    _kwargs: object = None,
    *,
    package_path: Location | None = None,
    inductor_configs: Mapping[str, Any] | None = None,
) -> Any:
    """Returns `package_path`, or for None a new path in the cache. Whatever its name, the file is a .brz."""
    from torch.export import ExportedProgram

    if not isinstance(exported_program, ExportedProgram):
        raise ValueError(f"only an ExportedProgram can be packaged, not a {type(exported_program).__name__}")
    options = _read_options(inductor_configs)
    if options["output_path"]:
        raise RuntimeError("give package_path instead of the option aot_inductor.output_path")
    recipe = _make_recipe(exported_program, options)
    if package_path is None:
        package_path = str(_new_folder(_cache_folder()) / "model.pt2")
    with tempfile.TemporaryDirectory(prefix="braze-") as folder:
        _compile(exported_program, recipe, Path(folder, "model.pt2"), package_path)
    return package_path


def aot_compile(
    gm: "torch.nn.Module | ExportedProgram",
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Returns a path for `aot_load`, or with the option aot_inductor.package a list for `package_aoti`."""
    from torch.export import ExportedProgram

    from braze._torch_export import export_again

    settings = _read_options(options)
    program = gm if isinstance(gm, ExportedProgram) else export_again(gm, args, kwargs or {})
    recipe = _make_recipe(program, settings)
    wanted = _cache_folder() / settings["output_path"]
    if wanted.suffix in (".so", ".pt2", ".brz") and settings["output_path"]:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        path = wanted
    else:
        path = _new_folder(wanted) / "model.brz"
    if not settings["package"]:
        with tempfile.TemporaryDirectory(prefix="braze-") as folder:
            _compile(program, recipe, Path(folder, "model.pt2"), path)
        return str(path)
    # This reports what cannot be compiled, and leaves the code in the cache for package_aoti.
    _compile(program, recipe, path.with_suffix(_PROGRAM_SUFFIX), os.devnull)
    path.with_suffix(_RECIPE_SUFFIX).write_text(json.dumps(asdict(recipe)))
    return [str(path.with_suffix(suffix)) for suffix in (_PROGRAM_SUFFIX, _RECIPE_SUFFIX)]


def _read_files(files: Sequence[str]) -> tuple[Path, _Recipe]:
    found = [
        [Path(f) for f in files if str(f).endswith(suffix)] for suffix in (_PROGRAM_SUFFIX, _RECIPE_SUFFIX)
    ]
    if [len(paths) for paths in found] != [1, 1]:
        raise ValueError(
            f"package_aoti takes what Braze's aot_compile returns under aot_inductor.package, not {files!r}"
        )
    return found[0][0], _Recipe(**json.loads(found[1][0].read_text()))


def package_aoti(
    archive_file: Destination, aoti_files: Sequence[str] | Mapping[str, Sequence[str]]
) -> Destination:
    """Makes one package of what `aot_compile` returned, or of several such lists by name."""
    named = aoti_files if isinstance(aoti_files, Mapping) else {"model": aoti_files}
    _write(archive_file, {name: _read_files(files) for name, files in named.items()})
    return archive_file


class AOTICompiledModel:
    """Returns PyTorch's tensors. Unlike AOTInductor's, it checks every input and weight."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model._call_for_torch(args, kwargs)

    def get_metadata(self) -> dict[str, str]:
        """The user's strings, and AOTInductor's keys for the target that was picked."""
        kind, _, capability = self._model.target.partition("_")
        on_gpu = kind in ("sm", "compute")
        return {
            "AOTI_DEVICE_KEY": "cuda" if on_gpu else "cpu",
            "AOTI_PLATFORM": sys.platform,
            "AOTI_MACHINE": platform.machine(),
            "AOTI_CPU_ISA": "" if on_gpu else self._model.target,
            "AOTI_COMPUTE_CAPABILITY": capability if on_gpu else "",
        } | self._model.metadata

    def get_constant_fqns(self) -> list[str]:
        return list(self._model.weight_names)

    def load_constants(
        self,
        constants_map: Mapping[str, Any],
        *,
        check_full_update: bool,
        user_managed: bool = False,
        allow_h2d_copy: bool = False,
    ) -> None:
        """Weights that are not `user_managed` are copied from any device, whatever `allow_h2d_copy` is."""
        if user_managed and allow_h2d_copy:
            raise RuntimeError("user_managed weights are not copied, so allow_h2d_copy cannot go with them")
        self._model.load_weights(constants_map, strict=check_full_update, borrow=user_managed)

    def __deepcopy__(self, memo: dict[int, Any]) -> "AOTICompiledModel":
        return AOTICompiledModel(copy.deepcopy(self._model, memo))


def load_package(
    path: Location,
    model_name: str = "model",
    run_single_threaded: bool = False,
    num_runners: int = 1,
    device_index: int = -1,
    use_stream_affinity: bool = False,
) -> AOTICompiledModel:
    """Any number of threads and streams may call the model, so the arguments about those change nothing."""
    import torch

    index = torch.cuda.current_device() if device_index < 0 and torch.cuda.is_initialized() else device_index
    return AOTICompiledModel(open_model(path, model_name, _native.DEVICE_BEST, max(index, 0), threads=0))


def aoti_load_package(
    path: Location,
    run_single_threaded: bool = False,
    device_index: int = -1,
    *,
    num_runners: int = 1,
    use_stream_affinity: bool = False,
) -> AOTICompiledModel:
    return load_package(path, "model", run_single_threaded, num_runners, device_index, use_stream_affinity)


def aot_load(so_path: str | os.PathLike[str], device: str) -> Callable[..., Any]:
    """Loads what `aot_compile` returned, or the shared library that a package's CMake project built."""
    return AOTICompiledModel(load(so_path, device=device))


def get_kernel_bin_format(device: str) -> str:
    return "cubin" if str(device).startswith("cuda") else ""


@contextlib.contextmanager
def fresh_cache() -> Iterator[None]:
    """Within it, Braze uses an empty cache, which is deleted afterwards."""
    previous = os.environ.get("BRAZE_CACHE_DIR")
    with tempfile.TemporaryDirectory(prefix="braze-") as os.environ["BRAZE_CACHE_DIR"]:
        try:
            yield
        finally:
            del os.environ["BRAZE_CACHE_DIR"]
            if previous is not None:
                os.environ["BRAZE_CACHE_DIR"] = previous


fresh_inductor_cache = fresh_cache
