"""Run the jobs of `reach.pool` on a Dask cluster."""

import asyncio
import logging
import pickle
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from reach.errors import InputError
from reach.pool import is_overdue, using
from synth.calls.options import TimeLimit, deadline_of

_log = logging.getLogger(__name__)
# A job returns its own errors, so whatever Dask raises is about the cluster, and it can be of any kind.
_FAILURES = Exception, asyncio.CancelledError
_POLL = 0.05  # seconds
_GRACE = 0.2  # seconds after a deadline, in which workers may still hand in what they have


@contextmanager
def connected(address: str, patience: float = 10.0, time_limit: TimeLimit = None) -> Iterator[None]:
    """Inside this context, jobs go to a Dask cluster. Its workers' answers are believed.

    Args:
        address: That of the scheduler.
        patience: Seconds without a worker or scheduler, after which the remaining jobs run on this machine.
        time_limit: Seconds that shorten the wait for the first answer.

    Examples:
        >>> from distributed import LocalCluster
        >>> local = LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")
        >>> with local, synth.cluster.connected(local.scheduler_address):
        ...     print(synth.verify(synth.example("infusion"), {"infusion": 5}).verdict)
        proved
    """
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install it: pip install 'stlsynth[cluster]'.") from None
    advice = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    # Without an address, or with a number, Dask would start a cluster of its own.
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"The cluster has no address. {advice}")
    deadline = deadline_of(time_limit)

    def allowed() -> float:
        return min(patience, deadline.remaining + 3 * _GRACE)

    try:
        client = Client(address.strip(), timeout=allowed(), set_as_default=False)
    except OSError:
        raise InputError(f"No scheduler answers at {address}. {advice}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"'{address}' cannot be used: {error}. {advice}") from None
    try:
        try:
            client.wait_for_workers(1, timeout=allowed())
        except TimeoutError:
            raise InputError(f"The cluster has no workers. Start some: dask worker {address}") from None
        with using(_Cluster(client, patience)):
            yield
    finally:
        # Closing while it tries to reconnect makes Dask log tracebacks, or raise. The answer is safe by now.
        noisy = logging.getLogger("distributed.client")
        disabled, noisy.disabled = noisy.disabled, True
        with suppress(*_FAILURES):
            client.close(timeout=_GRACE)
        noisy.disabled = disabled


def _worker_function(release: str) -> Callable[[bytes], tuple[str, Any, Exception | None]]:
    """The function that workers run. Being local, it travels as code, so even a bare worker can answer."""

    def job(call: bytes) -> tuple[str, Any, Exception | None]:
        from importlib.metadata import version

        own = "missing"
        try:
            own = version("stlsynth")
            return own, pickle.loads(call)() if own == release else None, None
        except Exception as error:
            error.add_note(f"On a worker: {traceback.format_exc()}")
            return own, None, error

    return job


class _Cluster(Executor):
    def __init__(self, client: Any, patience: float) -> None:
        self.client, self.patience, self.release = client, patience, version("stlsynth")
        self.worker_function, self.lost = _worker_function(self.release), False
        self._last_seen, self._grace = 0.0, _GRACE

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        job = _Job(self, partial(function, *args, **keywords))
        if not self.lost and not is_overdue() and self.client.status == "running":
            self._grace = _GRACE
            # As bytes, because Dask would search arguments for its own objects, and rebuild their containers.
            call = pickle.dumps(job.call)
            with suppress(*_FAILURES):
                job.future = self.client.submit(self.worker_function, call, pure=False)
        return job

    def answer(self, future: Any) -> Any:
        """What the worker returns, or None if it is too late or the cluster is lost.

        Dask repeats a dead worker's jobs. A frozen worker or scheduler never answers, so nothing here blocks.
        """
        with suppress(*_FAILURES):
            if future and not self.lost:
                self._last_seen = time.monotonic()
                fetching = asyncio.run_coroutine_threadsafe(
                    self._fetch(future), self.client.loop.asyncio_loop
                )
                try:
                    while self._grace > 0 and time.monotonic() - self._last_seen <= self.patience:
                        if wait([fetching], _POLL).done:
                            return fetching.result()
                        self._grace -= _POLL * is_overdue()
                finally:
                    fetching.cancel()
        if not self.lost and not is_overdue():
            _log.warning("The cluster was lost. The remaining work is done on this machine.")
            self.lost = True
        return None

    async def _fetch(self, future: Any) -> Any:
        """Runs in the client's event loop, and notes meanwhile when a worker was last seen."""
        fetching = asyncio.ensure_future(future)
        try:
            while not (await asyncio.wait([fetching], timeout=self.patience / 10))[0]:
                if await self.client.nthreads():
                    self._last_seen = time.monotonic()
            return fetching.result()
        finally:
            fetching.cancel()


class _Job:
    """As much of a future as the pool uses."""

    def __init__(self, cluster: _Cluster, call: Callable[[], Any]) -> None:
        self.cluster, self.call = cluster, call
        self.future: Any = None

    def result(self) -> Any:
        if (answer := self.cluster.answer(self.future)) is None:
            with using(None):  # after the deadline, a job ends at once
                return self.call()
        release, value, error = answer
        if release != self.cluster.release:
            raise InputError(f"A worker's stlsynth is {release}. Install {self.cluster.release} on them all.")
        if error:
            raise error
        return value

    def cancel(self) -> None:
        if self.future:
            with suppress(*_FAILURES):
                self.future.release()
