"""Keep matrix products on the thread that asks for them.

Cells already run side by side. BLAS's own threads would spin while they wait for a core, which makes the many
small products of a network several times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any


class _OneThread:
    """The setting belongs to the whole process, so the last user to leave restores it.

    Only the thread that made it can, so a thread that starts others enters before they do.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()
        self._controller: Any = None

    def again(self) -> AbstractContextManager[None]:
        """The same, if it has been needed before. Finding the libraries takes longer than a small proof."""
        return self() if self._controller else nullcontext()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        from threadpoolctl import ThreadpoolController

        with self._lock:
            self._controller = self._controller or ThreadpoolController()
            if not self._users:
                self._limit.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


one_blas_thread = _OneThread()
