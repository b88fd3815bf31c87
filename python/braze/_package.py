"""braze.package: PyTorch saves each program, and the C library does the rest."""

import contextlib
import functools
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from braze import _native
from braze._errors import UnsupportedError
from braze._metrics import add_package_record
from braze._model import Location

if TYPE_CHECKING:
    from torch.export import ExportedProgram

Destination = TypeVar("Destination", bound=Location)
Targets = str | Iterable[str] | None


@dataclass
class Source:
    """A saved program, and what goes with it into a package."""

    method: str
    path: Path
    targets: tuple[str, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Project:
    """The CMake project in a package: its library's name and default kind, and its folder there."""

    name: str | None = None
    static: bool = False
    folder: str | None = None


def _text_pairs(metadata: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"metadata maps strings to strings, but has {key!r}: {value!r}")
        if "\0" in key + value:
            raise ValueError(f"the metadata {key!r} has a null character")
    return tuple(metadata.items())


def _write_all(buffer: IO[bytes], piece: bytes) -> None:
    """An unbuffered file may take only a part."""
    written: int | None = buffer.write(piece)
    while written is not None and written < len(piece):
        piece = piece[written:]
        written = buffer.write(piece)


def write_package(
    sources: Iterable[Source],
    destination: Location,
    metadata: Mapping[str, str],
    *,
    weights: bool = True,
    project: Project | None = None,
    quantize: str | None = None,
    single_copy: bool = False,
    schemas: tuple[str, ...] = (),
) -> None:
    import torch

    if quantize is not None and not isinstance(quantize, str):
        raise TypeError(f"quantize is 'int8' or None, not {quantize!r}")
    programs = tuple((s.method, os.fsencode(s.path), s.targets, _text_pairs(s.metadata)) for s in sources)
    settings = (
        _text_pairs(metadata),
        weights,
        astuple(project) if project else None,
        torch.are_deterministic_algorithms_enabled(),
        add_package_record,
        quantize,
        single_copy,
        schemas,
    )
    if isinstance(destination, str | os.PathLike):
        if b"\0" in (path := os.fsencode(destination)):
            raise ValueError("the path has a null character")
        _native.package(programs, path, *settings)
        return
    if not hasattr(destination, "write") or isinstance(destination, io.TextIOBase):
        raise TypeError(f"a package goes to a path or a binary file, not to a {type(destination).__name__}")
    start = destination.tell() if destination.seekable() else None
    _native.package(programs, functools.partial(_write_all, destination), *settings)
    destination.flush()
    if start is not None:
        # A compressed file calls itself seekable, but can do neither.
        with contextlib.suppress(io.UnsupportedOperation):
            destination.truncate()
            destination.seek(start)


def save_until_accepted(programs: list[tuple["ExportedProgram", Path]], build: Callable[[], None]) -> None:
    """Saves each program at its path and builds, and has PyTorch decompose what the reader refuses."""
    from braze import _torch_export

    attempts = [_torch_export.ever_simpler(program) for program, _ in programs]
    refusal = None
    while True:
        try:
            forms = [next(attempt, None) for attempt in attempts]
        except Exception as error:
            if refusal:
                raise refusal from error
            raise
        if refusal and not any(forms):
            raise refusal
        for form, (_, path) in zip(forms, programs, strict=True):
            if form:
                _torch_export.save(form, path)
        try:
            return build()
        except UnsupportedError as error:
            refusal = error


def _targets_of(method: str, targets: Targets | Mapping[str, Targets]) -> tuple[str, ...]:
    chosen: Any = targets.get(method) if isinstance(targets, Mapping) else targets
    if chosen is None:
        return ()
    names = (chosen,) if isinstance(chosen, str) else tuple(chosen)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"targets is None or a list of names such as 'x86-64-v3' and 'sm_90', not {chosen!r}"
        )
    return names


def package(
    program: "ExportedProgram | Mapping[str, ExportedProgram]",
    path_or_buffer: Destination,
    *,
    metadata: Mapping[str, str] | None = None,
    weights: bool = True,
    targets: Targets | Mapping[str, Targets] = None,
    sources: bool = False,
    quantize: str | None = None,
    operators: Iterable[Any] = (),
) -> Destination:
    """Compiles an exported program, or several by method name, into a package. Returns `path_or_buffer`.

    `weights=False` leaves the state_dict out, for `Model.load_weights` to supply. `targets` lists what to
    compile for, or does so by method name; the default is this machine, on the device of each program.
    `sources=True` adds a CMake project that builds the model as a library.
    `quantize="int8"` stores the weights of linear layers in that dtype. `operators` lists the custom
    operators, or their names such as "mylib::scale", that C functions will supply when the package runs.
    """
    from braze._torch_export import schemas_of

    schemas = tuple(
        schema for x in ([operators] if isinstance(operators, str) else operators) for schema in schemas_of(x)
    )
    project = Project() if sources else None
    package_programs(
        program,
        path_or_buffer,
        targets,
        metadata or {},
        weights=weights,
        project=project,
        quantize=quantize,
        schemas=schemas,
    )
    return path_or_buffer


def package_programs(
    program: "ExportedProgram | Mapping[str, ExportedProgram]",
    destination: Location,
    targets: Targets | Mapping[str, Targets],
    metadata: Mapping[str, str],
    **options: Any,
) -> None:
    """The options are those of `write_package`."""
    from torch.export import ExportedProgram

    from braze._torch_export import require_values

    programs = dict(program) if isinstance(program, Mapping) else {"model": program}
    for name, value in programs.items():
        if not isinstance(name, str):
            raise TypeError(f"a method's name is a string, not {name!r}")
        if not isinstance(value, ExportedProgram):
            raise TypeError(
                f"braze.package takes what torch.export.export returns, not a {type(value).__name__}"
            )
        require_values(value, options.get("weights", True))
    if not programs:
        raise ValueError("a package needs at least one method")
    if isinstance(targets, Mapping) and (unknown := [name for name in targets if name not in programs]):
        raise ValueError(f"targets names the method {unknown[0]!r}, but the methods are {list(programs)}")

    with tempfile.TemporaryDirectory(prefix="braze-") as folder:
        saved = [
            Source(name, Path(folder, f"{number}.pt2"), _targets_of(name, targets))
            for number, name in enumerate(programs)
        ]
        save_until_accepted(
            [(programs[source.method], source.path) for source in saved],
            lambda: write_package(saved, destination, metadata, **options),
        )
