"""Keep worker threads from contending for the GIL, and from repeating page faults.

NumPy releases the GIL in many small calls, and each handover between two threads costs more than
such a call. So a worker holds a lock while it makes short calls, and releases it around work on
large arrays, during which another worker can make its own short calls.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_worker = threading.local()


@contextmanager
def hold_worker_lock(lock: threading.Lock) -> Iterator[None]:
    """Hold the `lock` of a pool of workers, except within `release_worker_lock`."""
    with lock:
        _worker.lock = lock
        try:
            yield
        finally:
            _worker.lock = None


@contextmanager
def release_worker_lock() -> Iterator[None]:
    """Let another worker run, if this thread holds a lock. It can also decorate a function."""
    lock, _worker.lock = getattr(_worker, "lock", None), None
    if lock is not None:
        lock.release()
    try:
        yield
    finally:
        if lock is not None:
            lock.acquire()
        _worker.lock = lock


def raise_malloc_trim_threshold(byte_count: int) -> None:
    """Make glibc keep up to `byte_count` freed bytes per thread for reuse.

    Otherwise it returns the temporary arrays of each task to the kernel, and the next task has a
    page fault for every 4 kB of its own. Freeing a block that was allocated by mmap raises the
    threshold to twice its size (see mallopt(3)). The block is never written, so it uses no memory.
    """
    np.empty(byte_count // 2, np.uint8)
