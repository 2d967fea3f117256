"""The decorator with which foldline compiles its inner loops."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

LOCK_TIMEOUT_SECONDS = 10


class _LockedCache(FunctionCache):  # type: ignore[misc]
    """numba writes its index and its code in two steps, so processes that share a cache directory need a lock."""

    def _create_lock(self) -> FileLock:
        return FileLock(os.path.join(self.cache_path, "numba.lock"), timeout=LOCK_TIMEOUT_SECONDS, poll_interval=0.005)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception), self._create_lock():  # an entry that cannot be loaded is recompiled
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(Exception), self._create_lock():
            super().save_overload(signature, compile_result)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Create a ``numba.njit`` decorator that releases the GIL, and caches on disk where a directory is writable.

    Parameters
    ----------
    **options
        Further options of ``numba.njit``, such as ``fastmath``.

    Returns
    -------
    callable
        The decorator.
    """

    def compile_function(function: Function) -> Function:
        dispatcher = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
        with contextlib.suppress(RuntimeError):  # no cache directory is writable
            dispatcher._cache = _LockedCache(function)
        return cast(Function, dispatcher)

    return compile_function
