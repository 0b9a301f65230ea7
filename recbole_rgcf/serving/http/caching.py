"""Keep the latest responses, within a fixed amount of memory."""

from collections import OrderedDict
from collections.abc import Hashable

_ENTRY_OVERHEAD_BYTES = 300  # the key, and the dictionary's node


class ResponseCache:
    """Evicts the least recently used bodies once all of them exceed `max_byte_count`."""

    def __init__(self, max_byte_count: int) -> None:
        self._max_byte_count = max_byte_count
        self._byte_count = 0
        self._bodies: OrderedDict[Hashable, bytes] = OrderedDict()

    def get_body(self, key: Hashable) -> bytes | None:
        """Return the body that was stored under `key`, or None."""
        if (body := self._bodies.get(key)) is not None:
            self._bodies.move_to_end(key)
        return body

    def store_body(self, key: Hashable, body: bytes) -> None:
        """Store `body`, unless `key` has one. `key` must be small."""
        if key in self._bodies:
            return
        self._bodies[key] = body
        self._byte_count += len(body) + _ENTRY_OVERHEAD_BYTES
        while self._byte_count > self._max_byte_count:
            self._byte_count -= len(self._bodies.popitem(last=False)[1]) + _ENTRY_OVERHEAD_BYTES
