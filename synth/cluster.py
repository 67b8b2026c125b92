"""Run the jobs of `reach.search.pool` on a Dask cluster."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from reach.errors import InputError
from reach.search.pool import using

_log = logging.getLogger(__name__)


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
        client.close()


def _courier(release: str) -> Callable[[bytes], Any]:
    """The function that workers run. Being local, it travels as code, so even a bare worker can answer."""

    def job(call: bytes) -> Any:
        from importlib.metadata import PackageNotFoundError, version

        try:
            own = version("stlsynth")
        except PackageNotFoundError:
            own = "none"
        return own, pickle.loads(call)() if own == release else None

    return job


class _Cluster(Executor):
    def __init__(self, client: Any, patience: float) -> None:
        self.client, self.patience, self.release = client, patience, version("stlsynth")
        self.courier, self.lost = _courier(self.release), False

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        call = partial(function, *args, **keywords)
        if self.lost or self.client.status != "running":
            return _Job(self, call, None)
        # As bytes, because Dask would search arguments for its own objects, and rebuild their containers.
        return _Job(self, call, self.client.submit(self.courier, pickle.dumps(call), pure=False))

    def answer(self, future: Any) -> tuple[str, Any] | None:
        """What a worker returns, or None once the cluster is lost. Dask repeats the jobs of a dead worker."""
        from distributed import KilledWorker

        last_seen = time.monotonic()
        while not self.lost:
            try:
                try:
                    return future.result(timeout=1)
                except TimeoutError:
                    if self.client.nthreads():
                        last_seen = time.monotonic()
            except (KilledWorker, CancelledError, OSError):
                break
            if time.monotonic() - last_seen > self.patience:
                break
        if not self.lost:
            _log.warning("The cluster was lost. The remaining work is done on this machine.")
        self.lost = True
        return None


class _Job:
    """As much of a future as the pool uses."""

    def __init__(self, cluster: _Cluster, call: Callable[[], Any], future: Any) -> None:
        self.cluster, self.call, self.future = cluster, call, future

    def result(self) -> Any:
        answer = self.future and self.cluster.answer(self.future)
        if answer is None:
            with using(None):
                return self.call()
        if answer[0] != self.cluster.release:
            raise InputError(
                f"A worker's stlsynth is {answer[0]}. Install {self.cluster.release} on them all."
            )
        return answer[1]

    def cancel(self) -> None:
        if self.future:
            self.future.release()
