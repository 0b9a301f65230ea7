"""Send the package's log messages to standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

lazy from tqdm import tqdm


def redirect_to_null(stream: TextIO) -> None:
    """Make every later write to `stream` succeed, the interpreter's flush at exit included."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())


class _ConsoleHandler(logging.Handler):
    """Writes above the progress bar, and drops a message that standard error cannot take."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr
        if stream is None or stream.closed:
            return
        message = self.format(record).rstrip()
        try:
            if stream.isatty():
                tqdm.write(message, file=stream)
            else:
                print(message, file=stream, flush=True)
        except OSError:
            redirect_to_null(stream)  # warnings and libraries write to it too


@contextmanager
def enable_console_logging(is_verbose: bool = False) -> Iterator[None]:
    """Print the package's messages of level INFO and above, and keep them from the root logger.

    The lines on each trial are printed only if `is_verbose`.
    """
    logger = logging.getLogger("recbole_rgcf")
    trial_logger = logger.getChild("trials")
    previous_trial_level = trial_logger.level
    trial_logger.setLevel(logging.INFO if is_verbose else logging.WARNING)
    handler = _ConsoleHandler()
    previous_level = logger.level
    was_propagating = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        trial_logger.setLevel(previous_trial_level)
        logger.propagate = was_propagating
