"""Programs that each provoke a kind of fault that tensor compilers are known for."""

import pytest

from programs import CASES
from support import assert_same, compile_whole, copy_arguments


@pytest.mark.parametrize("name", CASES)
def test_program(name, reference):
    fn, calls = CASES[name]()
    compiled = compile_whole(fn, fallback=True, reference=reference)
    for args in calls:
        try:
            fn(*copy_arguments(args))
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                compiled(*args)
        else:
            assert_same(compiled, fn, *args)
