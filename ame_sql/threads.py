"""Independent pieces of numerical work, side by side. numpy and the kernels release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

_MOST = 8  # each holds its own arrays


def in_threads[A, B](work: Callable[[A], B], each: Iterable[A], most: int | None) -> Iterator[B]:
    """`map`, on at most so many threads, or else on every core."""
    if (count := min(most or os.process_cpu_count() or 1, _MOST)) == 1:
        yield from map(work, each)
        return
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(work, each, buffersize=2 * count)
