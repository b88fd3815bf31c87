"""Packages as their users make and run them: from Python, from the command line and from C."""

import io
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from torch import nn

import braze

PREFIX = Path(braze.__file__).parent
# A development build keeps the command in the package, and a wheel among its scripts, which
# `pip install --target` puts beside the package.
_FOLDERS = [PREFIX / "bin", PREFIX.parent / "bin", sysconfig.get_path("scripts")]
COMMAND = next(filter(Path.exists, (Path(folder, "braze") for folder in _FOLDERS)))
EXAMPLE = Path(__file__).parent.parent / "examples/run_package"


class Function(nn.Module):
    """A function as a module with the same signature."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def export(model, *args, dynamic_shapes=None, strict=False, **kwargs):
    module = model if isinstance(model, nn.Module) else Function(model)
    return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=strict)


def packaged(program, **options):
    return braze.load(braze.package(program, io.BytesIO(), **options))


def mlp():
    return nn.Sequential(nn.Linear(6, 20), nn.ReLU(), nn.Linear(20, 3)).requires_grad_(False)


def export_mlp(model):
    return export(model, torch.randn(4, 6), dynamic_shapes=({0: torch.export.Dim("batch", max=50)},))


def run_program(*words, status=0, **options):
    """Returns standard output, or for a failure standard error."""
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def braze_command(*words, **options):
    return run_program(COMMAND, *words, **options)


def run_without_torch(script, *words):
    """Runs Python in which nothing can be imported but NumPy, Braze and the standard library."""
    guard = """
import sys
class Guard:
    def find_spec(name, path, target=None):
        if name.partition(".")[0] not in {"numpy", "braze", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Guard)
"""
    return run_program(sys.executable, "-c", guard + script, *words)


def cmake_build(source, build, *settings):
    run_program("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={PREFIX}", *settings)
    run_program("cmake", "--build", build)
    return build


def round_as_torchao(weight):
    # A GPU divides by multiplying, which moves some ties.
    host = weight.cpu()
    scale = (host.abs().amax(1, keepdim=True) / 127.5).float().clamp(min=torch.finfo(torch.float32).eps)
    weight.copy_((host * (1 / scale)).round().clamp(-128, 127) * scale)
