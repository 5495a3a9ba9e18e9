"""Makes tvm-ffi take NumPy's scalars for numbers.

It takes anything whose class has `__dlpack__` for a tensor, and NumPy 2.6 gave that method to its scalars. TVM's own
importers pass such scalars as sizes and axes, so no conversion on edgert's side could reach them all.
"""

import ctypes
import gc
from types import DynamicClassAttribute

import numpy as np


def pass_as_numbers() -> None:
    """Hides the method from the scalars' classes. The scalars keep it, so `np.from_dlpack` still takes them."""
    (attributes,) = gc.get_referents(vars(np.generic))  # the class refuses `setattr`
    if method := attributes.get("__dlpack__"):
        attributes["__dlpack__"] = DynamicClassAttribute(method.__get__)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(np.generic))
