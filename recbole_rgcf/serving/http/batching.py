"""Score concurrent requests together, since a batch shares each pass over the model's weights.

Scoring runs on the event loop. Requests that arrive meanwhile wait in their sockets and form the
next batch, so no timer delays a lone request, and no second thread competes for the GIL.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence

_MAX_BATCH_SIZE = 32


class Batcher[Key: Hashable, Input, Output]:
    """
    Args:
        process_batch: Maps a key and the inputs that were submitted with it to their outputs.
    """

    def __init__(self, process_batch: Callable[[Key, list[Input]], Sequence[Output]]) -> None:
        self._process_batch = process_batch
        self._pending: dict[Key, list[tuple[Input, asyncio.Future[Output]]]] = {}

    def submit(self, key: Key, value: Input) -> asyncio.Future[Output]:
        """Return the future output of `value`, which is processed with others of equal `key`."""
        loop = asyncio.get_running_loop()
        if not self._pending:
            loop.call_soon(self._process_pending)
        future = loop.create_future()
        self._pending.setdefault(key, []).append((value, future))
        return future

    def _process_pending(self) -> None:
        pending = self._pending
        self._pending = {}
        for key, entries in pending.items():
            for start in range(0, len(entries), _MAX_BATCH_SIZE):
                self._process_entries(key, entries[start : start + _MAX_BATCH_SIZE])

    def _process_entries(
        self, key: Key, entries: list[tuple[Input, asyncio.Future[Output]]]
    ) -> None:
        if not (entries := [(value, future) for value, future in entries if not future.done()]):
            return
        try:
            outputs = self._process_batch(key, [value for value, _ in entries])
        except Exception as error:  # each request reports it
            for _, future in entries:
                future.set_exception(error)
        else:
            for (_, future), output in zip(entries, outputs, strict=True):
                future.set_result(output)
