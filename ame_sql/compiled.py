"""Compile kernels with numba.

Its cache notices a change to a kernel's own file only: after editing one that others call,
delete this folder's __pycache__.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

# Indices are stored in 32 bits. Mixed with 64 in a tuple or a call, they must be widened.
wide = cast(Callable[[Any], int], np.int64)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # neither this folder nor the user's cache can be written
        return cast(Function, numba.njit(nogil=True)(function))
