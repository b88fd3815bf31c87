"""Programs that each provoke a kind of fault that tensor compilers are known for."""

import pytest
import torch

from programs import CASES
from support import assert_same, call_until_reported, compile_whole, copy_arguments

# Eager's CUDA kernel is itself further from the truth than the tolerance.
INEXACT_IN_EAGER = {"variance_far_from_zero"}


def in_float64(fn):
    return lambda x: tuple(y.to(x.dtype) for y in fn(x.double()))


@pytest.mark.parametrize("name", CASES)
def test_program(name, reference):
    fn, calls = CASES[name]()
    compiled = compile_whole(fn, fallback=True, reference=reference)
    # On a GPU eager overlooks a zero divisor, and a bad index ends its use of the device.
    with torch.device("cpu"):
        cpu_fn, cpu_calls = CASES[name]()
    for args, cpu_args in zip(calls, cpu_calls, strict=True):
        try:
            with torch.device("cpu"):
                cpu_fn(*copy_arguments(cpu_args))
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                call_until_reported(compiled, *args)
        else:
            assert_same(compiled, in_float64(fn) if name in INEXACT_IN_EAGER else fn, *args)
