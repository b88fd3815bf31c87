"""Python exceptions for the C library's status codes. Importing this does not import PyTorch."""

from braze import _native


class UnsupportedError(RuntimeError):
    """Braze cannot run the graph by itself."""


class OutOfMemoryError(MemoryError, RuntimeError):
    """Eager raises RuntimeError when it cannot allocate."""


class IndexOutOfRangeError(IndexError, RuntimeError):
    """Eager raises one or the other, depending on the operator."""


class DivisionByZeroError(ZeroDivisionError, RuntimeError):
    """Eager raises RuntimeError."""


class InvalidArgumentError(ValueError, RuntimeError):
    """An input, a weight or a package is not what it must be. AOTInductor raises RuntimeError."""


class StructureError(InvalidArgumentError, TypeError):
    """An argument is missing, unexpected or of another kind than at export."""


class FileError(OSError, RuntimeError):
    """A file could not be read or written."""


_EXCEPTIONS: dict[int, type[Exception]] = {
    _native.INVALID_ARGUMENT: InvalidArgumentError,
    _native.IO_FAILED: FileError,
    _native.UNSUPPORTED: UnsupportedError,
    _native.OUT_OF_MEMORY: OutOfMemoryError,
    _native.INDEX_OUT_OF_RANGE: IndexOutOfRangeError,
    _native.DIVISION_BY_ZERO: DivisionByZeroError,
}


def explain(code: int, _call: int, message: str) -> Exception:
    """Makes the exception for a braze_status whose message says it all."""
    return _EXCEPTIONS.get(code, RuntimeError)(message)


class Origins:
    """The operator and the user's source line behind each call of a graph."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self.calls: list[tuple[str, str | None]] = []

    def explain(self, code: int, call: int, message: str) -> Exception:
        """Makes the exception for a braze_status."""
        source = None
        if call >= 0:
            name, source = self.calls[call]
            if name not in message:
                message += f" in {name}"
            if source and source not in message:
                message += f" at {source}"
        if code == _native.OUT_OF_MEMORY and self._on_gpu:
            import torch

            return torch.OutOfMemoryError(
                f"CUDA {message}" if message.startswith("out of memory") else message
            )
        error = explain(code, call, message)
        # For the record of a failed compile.
        vars(error)["source"] = source
        return error
