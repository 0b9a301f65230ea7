"""One line on a terminal, redrawn by a thread so that it advances during a long computation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

lazy from tqdm import tqdm

_REFRESH_SECONDS = 0.2


def is_terminal() -> bool:
    """Return whether standard error can show a bar."""
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


@contextmanager
def show_bar(get_content: Callable[[], tuple[float, str]]) -> Iterator[None]:
    """Draw a bar on standard error during the block, and then erase it.

    Args:
        get_content: Returns the finished fraction and the text. Another thread calls it.
    """
    is_finished = Event()
    with tqdm(total=1, bar_format="|{bar:10}| {desc}", leave=False, dynamic_ncols=True) as bar:

        def refresh_until_finished() -> None:
            while not is_finished.is_set():
                fraction, text = get_content()
                bar.n = min(fraction, 1)
                bar.set_description_str(text)
                is_finished.wait(_REFRESH_SECONDS)

        thread = Thread(target=refresh_until_finished, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()
