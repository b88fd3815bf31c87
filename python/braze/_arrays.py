"""NumPy's arrays and PyTorch's tensors as views that the runtime can read."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from braze import _native
from braze._errors import InvalidArgumentError, StructureError

if TYPE_CHECKING:
    from braze._native import View

DTYPES = {name: number for number, name in enumerate(_native.DTYPE_NAMES)}
# NumPy has these only through the ml_dtypes package.
EXTENDED_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


@dataclass(frozen=True)
class Place:
    """An input or a weight, and what it asks of a value."""

    label: str
    # None for a number, a string or None.
    dtype: str | None
    # Whether a copy would not do, and whether the runtime writes to it.
    in_place: bool = False
    written: bool = False

    def refuse(self, got: str) -> InvalidArgumentError:
        wanted = f"a tensor of {self.dtype}" if self.dtype else "a value like the one it was exported with"
        return StructureError(f"{self.label} is {got}, but must be {wanted}")

    def allow_copy(self, flaw: str) -> None:
        if self.in_place:
            raise InvalidArgumentError(f"{self.label} is used where it lies, so it cannot {flaw}")


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's, which it cannot be unless someone else has imported that."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def view_array(value: Any, place: Place) -> tuple["View", object]:
    """Returns the view, and what keeps its memory."""
    if not isinstance(value, np.ndarray | np.generic):
        raise place.refuse(f"a {type(value).__name__}")
    array = np.asarray(value)
    if array.dtype.name not in DTYPES:
        raise place.refuse(f"an array of {array.dtype}")
    if place.written and not value.flags.writeable:
        raise InvalidArgumentError(f"{place.label} is written to, so it cannot be read-only")
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        place.allow_copy("have swapped bytes or strides that split an element")
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return (array.ctypes.data, DTYPES[array.dtype.name], array.shape, strides, False), array


def view_scalar(value: Any, place: Place) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise place.refuse("an integer of more than 64 bits")
    if value is not None and not isinstance(value, int | float | str):
        raise place.refuse(f"a {type(value).__name__}")
    return value


def extended_dtype(name: str) -> Any:
    try:
        import ml_dtypes
    except ImportError as error:
        raise InvalidArgumentError(
            f"the method returns {name}, which NumPy lacks. Install ml_dtypes, or pass PyTorch's tensors"
        ) from error
    return getattr(ml_dtypes, name)
