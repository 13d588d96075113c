"""The decorator that compiles a function with numba, and caches the machine code on disk where that is possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*, fastmath: bool = False, allocates: bool = True) -> Callable[[Function], Function]:
    """Compile a function on its first call, to run without the GIL.

    numba renews its cache only when the kernel's own file changes. After editing a file whose code a kernel includes,
    such as `vectors.py`, delete the `__pycache__` beside it.

    Args:
        allocates: Whether the function makes or returns arrays. If not, it need not count references to its arguments.
    """

    def decorate(function: Function) -> Function:
        compiled = numba.njit(nogil=True, fastmath=fastmath, _nrt=allocates)(function)  # type: ignore[call-overload]
        # numba raises RuntimeError when it finds no writable folder. The kernel is then compiled in every process.
        with suppress(RuntimeError):
            compiled.enable_caching()
        return cast(Function, compiled)

    return decorate
