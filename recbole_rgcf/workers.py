"""Call functions in local processes or on a Dask cluster, with a large value that is sent once."""

import os
import pickle
import signal
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import cast

lazy from joblib.externals.loky.backend import get_context

from recbole_rgcf.errors import RGCFError, SettingsError, WorkerError
from recbole_rgcf.runtime import limit_threads

_CONNECT_TIMEOUT_SECONDS = 10
_call_lock = threading.Lock()  # seeds and thread counts belong to the whole process
_shared_values: list[object] = []


class WorkerPool(ABC):
    """Each worker runs one call at a time.

    Attributes:
        worker_count: The number of workers.
        thread_count: The threads of each call.
    """

    worker_count: int
    thread_count: int

    @abstractmethod
    def submit[S, A, R](
        self, worker: int, function: Callable[[S, A], R], shared: S, argument: A
    ) -> Future[R]:
        """Start `function(shared, argument)` on `worker`, which keeps the latest `shared`."""

    @abstractmethod
    def close(self) -> None:
        """Stop or release the workers."""

    def map_in_order[S, A, R](
        self, function: Callable[[S, A], R], shared: S, arguments: Iterable[A]
    ) -> Iterator[R]:
        """Yield `function(shared, argument)` for each argument; few results wait in memory.

        Raises:
            WorkerError: A call raised anything but an `RGCFError`, or its worker died.
        """
        futures: deque[Future[R]] = deque()
        try:
            for index, argument in enumerate(arguments):
                futures.append(self.submit(index % self.worker_count, function, shared, argument))
                if len(futures) == 2 * self.worker_count:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except RGCFError:
            raise
        except Exception as error:
            raise WorkerError(f"A worker failed: {type(error).__name__}: {error}") from error


def _call_function[S, A, R](
    function: Callable[[S, A], R], shared: S, argument: A, thread_count: int
) -> R:
    with _call_lock, limit_threads(thread_count):
        return function(shared, argument)


class _Pickled:
    """Unpickles as `value`. Otherwise torch sends tensors through /dev/shm, often only 64 MB."""

    def __init__(self, value: object) -> None:
        self.content = pickle.dumps(value)

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (self.content,)


def _call_in_process(
    function: Callable[..., object], new_shared: object, argument: object, thread_count: int
) -> object:
    if new_shared is not None:
        _shared_values[:] = [new_shared]
    return _Pickled(_call_function(function, _shared_values[0], argument, thread_count))


def _initialize_process(parent_pipe: Connection) -> None:
    """Exit once the parent closes its end of the pipe, which also happens when it is killed."""

    def wait_for_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv()
        os._exit(1)

    for signal_number in (signal.SIGINT, signal.SIGTERM):  # the parent handles these
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()


class _WorkerProcess:
    """A pool of one process, so that a crash fails its own calls only."""

    def __init__(self) -> None:
        context = get_context("loky")  # unlike spawn, it does not run the user's script again
        self.read_end, self.write_end = context.Pipe(duplex=False)
        self.pool = ProcessPoolExecutor(1, context, _initialize_process, (self.read_end,))
        self.sent_value: object = None

    def submit[S, A, R](
        self, function: Callable[[S, A], R], shared: S, argument: A, thread_count: int
    ) -> Future[R]:
        new_shared = None if self.sent_value is shared else _Pickled(shared)
        self.sent_value = shared
        call = cast("Callable[..., R]", _call_in_process)  # `_Pickled` arrives as its value
        return self.pool.submit(call, _Pickled(function), new_shared, argument, thread_count)

    def close(self) -> None:
        self.write_end.close()
        self.pool.shutdown()
        self.read_end.close()


class ProcessPool(WorkerPool):
    """Local processes, each started by its first call."""

    def __init__(self, worker_count: int, thread_count: int) -> None:
        self.worker_count = worker_count
        self.thread_count = thread_count
        self._processes: dict[int, _WorkerProcess] = defaultdict(_WorkerProcess)

    def submit[S, A, R](
        self, worker: int, function: Callable[[S, A], R], shared: S, argument: A
    ) -> Future[R]:
        try:
            return self._processes[worker].submit(function, shared, argument, self.thread_count)
        except BrokenProcessPool:  # the process died between two calls
            self.discard_worker(worker)
            return self._processes[worker].submit(function, shared, argument, self.thread_count)

    def discard_worker(self, worker: int) -> None:
        """Stop the process of `worker`; its next call starts another."""
        self._processes.pop(worker).close()

    def close(self) -> None:
        for worker in list(self._processes):
            self.discard_worker(worker)


class DaskPool(WorkerPool):
    """The workers of the scheduler at `address`. A call whose worker dies moves to another.

    Attributes:
        client: The connection.
        addresses: Of each worker.
    """

    def __init__(self, address: str, thread_count: int | None) -> None:
        """By default, `thread_count` is that of the smallest worker."""
        try:
            from distributed import Client
        except ImportError as error:
            raise SettingsError("--scheduler needs Dask: install with '.[dask]'.") from error
        try:
            self.client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            self.client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError, TimeoutError) as error:
            raise SettingsError(f"No Dask scheduler with a worker at {address}: {error}") from error
        thread_counts = self.client.nthreads()
        self.addresses: list[str] = list(thread_counts)
        self.worker_count = len(thread_counts)
        self.thread_count = thread_count or min(thread_counts.values())
        self._sent_value: object = None
        self._shared_futures: list[object] = []

    def _get_placement(self, worker: int) -> dict[str, object]:
        return {"workers": [self.addresses[worker]], "allow_other_workers": True, "pure": False}

    def _send_shared(self, shared: object) -> None:
        """As tasks: Dask prunes scattered replicas, and the last is lost with its worker."""
        import dask

        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            content = self.client.submit(bytes, pickle.dumps(shared), **self._get_placement(0))
        self._shared_futures = [
            self.client.submit(pickle.loads, content, **self._get_placement(worker))
            for worker in range(self.worker_count)
        ]
        self._sent_value = shared

    def submit[S, A, R](
        self, worker: int, function: Callable[[S, A], R], shared: S, argument: A
    ) -> Future[R]:
        if self._sent_value is not shared:
            self._send_shared(shared)
        future: Future[R] = self.client.get_executor(**self._get_placement(worker)).submit(
            _call_function, function, self._shared_futures[worker], argument, self.thread_count
        )
        return future

    def close(self) -> None:
        self.client.close()
