"""Follow a model file: serve its latest version that loads."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from recbole_rgcf.serving.http.caching import ResponseCache
from recbole_rgcf.serving.recommender import Recommender, load

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_CACHE_BYTE_COUNT = 32 << 20


def load_for_serving(path: Path) -> Recommender:
    """Load a model and answer one query of each kind, which builds its indices and tests it."""
    model = load(path)
    model.ranker.rank_for_users([*model.user_ids[1:2], ""], 1, None)
    model.ranker.rank_for_histories([model.create_history(model.item_ids[1:2])], 1, None)
    model.ranker.rank_similar_items(model.item_ids[1:2], 1, None)
    return model


class ModelWatcher:
    """
    Attributes:
        model: The model to serve; it is replaced, and never changed.
        responses: Those of `model`; it is replaced together with `model`.
        model_time: The modification time of its file, in epoch seconds.

    Raises:
        StorageError: The file at `path` cannot be loaded at the start.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._signature = self._read_signature()
        self.model = load_for_serving(path)
        self.responses = ResponseCache(_CACHE_BYTE_COUNT)
        self.model_time = self._signature[0]

    def _read_signature(self) -> tuple[float, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return (0.0,)
        return status.st_mtime, status.st_ctime, status.st_size, status.st_ino

    async def watch_file(self, on_reload: Callable[[bool], None]) -> None:
        """Load each new version in a thread, and tell `on_reload` whether that succeeded."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (signature := self._read_signature()) == self._signature:
                continue
            self._signature = signature
            try:
                self.model = await asyncio.to_thread(load_for_serving, self._path)
            except Exception as error:  # no content of the file may stop the server
                log.warning("The previous model stays in service. %s", error)
                on_reload(False)
            else:
                self.responses = ResponseCache(_CACHE_BYTE_COUNT)
                self.model_time = signature[0]
                log.info("Loaded %s: %r", self._path, self.model)
                on_reload(True)
