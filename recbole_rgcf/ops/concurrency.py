"""Task parallelism, for operations that are too small to gain from torch's own threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

import torch

type BackgroundRunner = Callable[[Callable[[], None]], AbstractContextManager[None]]
"""Runs a task during a `with` block, and waits for it at the block's end."""


@contextmanager
def open_background_thread() -> Iterator[BackgroundRunner]:
    """Give half of torch's threads to a second Python thread.

    With one thread, each task finishes before its block starts. A task must therefore share no
    random generator with its block, and neither may write what the other reads.
    """
    thread_count = torch.get_num_threads()

    @contextmanager
    def run_in_background(task: Callable[[], None]) -> Iterator[None]:
        future = pool.submit(task)
        if thread_count == 1:
            future.result()
        yield
        future.result()

    torch.set_num_threads(max(1, thread_count // 2))  # a new thread inherits the count
    try:
        with ThreadPoolExecutor(1) as pool:
            yield run_in_background
    finally:
        torch.set_num_threads(thread_count)
