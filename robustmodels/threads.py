"""Lend BLAS's threads to the blocks of rows, for as long as a fit lasts.

A fit makes many thin products, on which BLAS gains little from threads and loses much when NumPy's
and SciPy's pools contend. Blocks share the elementwise work too, and their sums have a fixed order.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
# BLAS's limit can be the whole process's, so a fit must not save the 1 that another has just set.
_lock = Lock()


@contextmanager
def row_threads() -> Iterator[None]:
    """Hold BLAS to one thread, and let `threaded` use as many as BLAS was allowed."""
    with ExitStack() as stack:
        with _lock:
            # Some packages, as the solver SCS, bring a BLAS of their own that has no threads.
            count = max((each["num_threads"] for each in _blas().info()), default=1)
            if count > 1:
                stack.enter_context(_blas().limit(limits=1))
                pool = stack.enter_context(ThreadPoolExecutor(count - 1))
                stack.callback(_pool.reset, _pool.set(pool))
        yield


def threaded(function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    """Map a function over some parts, in order; within `row_threads`, several at once."""
    if len(parts) < 2 or (pool := _pool.get()) is None:
        return map(function, parts)
    # The context carries NumPy's error state. A part that waited for the pool would block it.
    context = copy_context()
    context.run(_pool.set, None)
    futures = [pool.submit(context.copy().run, function, part) for part in parts[:-1]]
    # The caller works too, from the other end, since a thread is slow to wake.
    own = [context.run(function, parts[-1])]
    while futures and futures[-1].cancel():
        futures.pop()
        own.append(context.run(function, parts[len(futures)]))
    return iter([future.result() for future in futures] + own[::-1])


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
