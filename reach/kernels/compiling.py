"""The two decorators. Numba is imported when a kernel is first called."""

import gc
import logging
import os
import threading
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, overload

from reach.first_use import before_compiling
from reach.kernels import cache
from reach.kernels.types import argument_types

F = TypeVar("F", bound=Callable[..., Any])
FIRST_USE = "Compiling the numerical kernels. This happens once, for all models, and takes up to a minute."

KERNELS: dict[str, "Kernel"] = {}
_unregistered: list[Callable[..., Any]] = []
_lock = threading.RLock()
_announced = threading.Event()


def _options(allocates: bool = False, rounding: str = "fused", inline: bool = False) -> dict[str, Any]:
    """`rounding` is "strict", "fused" (a*b + c may round once), or "any order" (also of sums and products).

    No choice lets the compiler assume finite values or approximate a function.
    """
    fastmath = {"strict": False, "fused": {"contract"}, "any order": {"contract", "reassoc"}}[rounding]
    return {"_nrt": allocates, "fastmath": fastmath, "forceinline": inline, "error_model": "numpy"}


@overload
def helper(function: F, /) -> F: ...
@overload
def helper(**options: Any) -> Callable[[F], F]: ...
def helper(function: Any = None, /, **options: Any) -> Any:
    """Let kernels call this function. The options are `allocates`, `rounding` and `inline`."""
    if function is None:
        return partial(helper, **options)
    function.kernel_options = _options(**options)
    _unregistered.append(function)
    return function


def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile this function, or load it from the cache, at its first call. It releases the GIL."""
    if function is None:
        return partial(kernel, **options)
    function.kernel_options = _options(**options)
    return Kernel(function)


class Kernel:
    """With NUMBA_DISABLE_JIT=1 it runs as plain Python, for debuggers and coverage."""

    def __init__(self, function: Any) -> None:
        update_wrapper(self, function)
        self.function, self.name = function, f"{function.__module__}.{function.__qualname__}"
        self._call: Callable[..., Any] = self._first_call
        KERNELS[self.name] = self

    def __call__(self, *arguments: Any) -> Any:
        return self._call(*arguments)

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def _first_call(self, *arguments: Any) -> Any:
        self.prepare()
        return self._call(*arguments)

    @property
    def is_loaded(self) -> bool:
        return self._call != self._first_call

    def prepare(self) -> None:
        with _lock:
            if not self.is_loaded:
                plain = os.environ.get("NUMBA_DISABLE_JIT") == "1"
                self._call = self.function if plain else self._dispatcher()

    @property
    def is_cached(self) -> bool:
        return cache.load(self.function, self._uncompiled())

    def _uncompiled(self) -> Any:
        from numba import njit

        options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, **self.function.kernel_options}
        return njit(**options)(self.function)

    def _dispatcher(self) -> Any:
        dispatcher = self._uncompiled()
        if not cache.load(self.function, dispatcher):
            _announce()
            with cache.claim(self.function, dispatcher, wait=True):
                if not cache.load(self.function, dispatcher):
                    self._compile(dispatcher)
        dispatcher.disable_compile()
        return dispatcher

    def store_unless_taken(self) -> None:
        """Compile it into the cache, unless it is there or another process is at it."""
        dispatcher = self._uncompiled()
        with _lock, cache.claim(self.function, dispatcher, wait=False) as ours:
            if ours and not cache.load(self.function, dispatcher):
                _announce()
                self._compile(dispatcher)

    def _compile(self, dispatcher: Any) -> None:
        from reach.kernels.linking import register

        while _unregistered:
            register(_unregistered.pop())
        # Numba makes millions of objects, and searching them for cycles would take a quarter of the time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            dispatcher.compile(argument_types(self.function))
        finally:
            if collecting:
                gc.enable()
        cache.save(self.function, dispatcher)


def _announce() -> None:
    if not _announced.is_set():
        _announced.set()
        logging.getLogger(__name__).warning(FIRST_USE)
        for call in before_compiling:
            call()
