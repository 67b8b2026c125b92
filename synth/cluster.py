"""Run the jobs of `reach.search.pool` on a Dask cluster."""

import asyncio
import logging
import pickle
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from reach.errors import InputError
from reach.search.pool import using

_log = logging.getLogger(__name__)
# A job returns its own errors, so whatever Dask raises is about the cluster, and it can be of any kind.
_FAILURES = Exception, asyncio.CancelledError


@contextmanager
def connected(address: str, patience: float = 10.0) -> Iterator[None]:
    """Inside this context, jobs go to the scheduler at `address`. Its workers' answers are believed.

    If it has no worker for `patience` seconds, or goes away, the remaining jobs run on this machine.
    """
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install it: pip install 'stlsynth[cluster]'.") from None
    advice = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    # Without an address, or with a number, Dask would start a cluster of its own.
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"The cluster has no address. {advice}")
    try:
        client = Client(address.strip(), timeout=patience, set_as_default=False)
    except OSError:
        raise InputError(f"No scheduler answers at {address}. {advice}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"'{address}' cannot be used: {error}. {advice}") from None
    try:
        try:
            client.wait_for_workers(1, timeout=patience)
        except TimeoutError:
            raise InputError(f"The cluster has no workers. Start some: dask worker {address}") from None
        with using(_Cluster(client, patience)):
            yield
    finally:
        # Closing while it tries to reconnect makes Dask log tracebacks, or raise. The answer is safe by now.
        noisy = logging.getLogger("distributed.client")
        disabled, noisy.disabled = noisy.disabled, True
        with suppress(*_FAILURES):
            client.close()
        noisy.disabled = disabled


def _courier(release: str) -> Callable[[bytes], tuple[str, Any, Exception | None]]:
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
        self.courier, self.lost = _courier(self.release), False

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        job = _Job(self, partial(function, *args, **keywords))
        if not self.lost and self.client.status == "running":
            # As bytes, because Dask would search arguments for its own objects, and rebuild their containers.
            call = pickle.dumps(job.call)
            with suppress(*_FAILURES):
                job.future = self.client.submit(self.courier, call, pure=False)
        return job

    def answer(self, future: Any) -> Any:
        """What the courier returns, or None once the cluster is lost. Dask repeats a dead worker's jobs."""
        last_seen = time.monotonic()
        with suppress(*_FAILURES):
            while future and not self.lost and time.monotonic() - last_seen <= self.patience:
                with suppress(TimeoutError):
                    return future.result(timeout=1)
                if self.client.nthreads():
                    last_seen = time.monotonic()
        if not self.lost:
            _log.warning("The cluster was lost. The remaining work is done on this machine.")
        self.lost = True
        return None


class _Job:
    """As much of a future as the pool uses."""

    def __init__(self, cluster: _Cluster, call: Callable[[], Any]) -> None:
        self.cluster, self.call = cluster, call
        self.future: Any = None

    def result(self) -> Any:
        if (answer := self.cluster.answer(self.future)) is None:
            with using(None):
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
