"""TVM's importers, and edgert's own code, pass NumPy's scalars to TVM wherever a number is wanted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm_ffi

import edgert_compiler  # noqa: F401


@pytest.mark.parametrize("code", np.typecodes["AllInteger"] + "efd")
def test_a_scalar_reaches_tvm_as_a_number_on_any_thread(code):
    scalar = np.dtype(code).type(3)
    with ThreadPoolExecutor() as pool:
        for (arrived,) in (tvm_ffi.convert([scalar]), pool.submit(tvm_ffi.convert, [scalar]).result()):
            assert type(arrived) is type(scalar.item()) and arrived == 3
    assert np.from_dlpack(scalar) == 3
