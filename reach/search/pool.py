"""Where independent jobs run: on this machine's cores, or on whatever executor is set."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_chosen: ContextVar[Executor | None] = ContextVar("executor", default=None)


@cache
def _threads() -> Executor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


@contextmanager
def using(executor: Executor) -> Iterator[None]:
    token = _chosen.set(executor)
    try:
        yield
    finally:
        _chosen.reset(token)


def spread(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> list[T]:
    """`function(*job)` for each job, in order. The results do not depend on the executor."""
    jobs, executor = list(jobs), _chosen.get()
    if executor is None and len(jobs) < 2:
        return [function(*job) for job in jobs]
    futures = [(executor or _threads()).submit(function, *job) for job in jobs]
    return [future.result() for future in futures]
