"""Where independent jobs run: on this machine's cores, or on whatever executor is set."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from reach.deadline import Deadline
from reach.kernels.blas import one_blas_thread

T = TypeVar("T")
_chosen: ContextVar[Executor | None] = ContextVar("executor", default=None)
_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)
_thread = threading.local()


def usable_cores() -> int:
    """How many threads are worth running in this process."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@cache
def _threads() -> Executor | None:
    cores = usable_cores()
    mark = {"initializer": setattr, "initargs": (_thread, "pooled", True)}
    return ThreadPoolExecutor(cores, **mark) if cores > 1 else None  # type: ignore[call-overload]


@contextmanager
def using(executor: Executor | None) -> Iterator[None]:
    """Send the jobs that this thread spreads to an executor. None stands for this machine's cores."""
    token = _chosen.set(executor)
    try:
        yield
    finally:
        _chosen.reset(token)


@contextmanager
def waiting_until(deadline: Deadline) -> Iterator[None]:
    """Tell the executor that was set when this thread stops caring for its answers."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def is_overdue() -> bool:
    deadline = _deadline.get()
    return deadline is not None and deadline.passed


def is_elsewhere() -> bool:
    """True if jobs go to an executor that was set, and so must be picklable."""
    return _chosen.get() is not None


def spread(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> list[T]:
    """`function(*job)` for each job, in order. The results do not depend on the executor."""
    jobs, executor = list(jobs), _chosen.get()
    # A job that waited for its own pool could wait forever, so it does its jobs itself.
    if executor is None and len(jobs) > 1 and not hasattr(_thread, "pooled"):
        executor = _threads()
    if executor is None:
        return [function(*job) for job in jobs]
    with one_blas_thread.again():
        futures = [executor.submit(function, *job) for job in jobs]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()
