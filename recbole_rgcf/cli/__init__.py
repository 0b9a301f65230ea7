"""The command line: `recbole-rgcf`, `python -m recbole_rgcf` and `run_recbole_rgcf.py`."""

import gc
import signal
import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module

from recbole_rgcf import __version__
from recbole_rgcf.cli.flags import SERVING_MODES, parse_arguments
from recbole_rgcf.cli.help import format_help
from recbole_rgcf.errors import RGCFError
from recbole_rgcf.reporting.console import enable_console_logging, redirect_to_null
lazy from recbole_rgcf.cli.commands import run_data_mode
lazy from recbole_rgcf.cli.serving import run_serving_mode

_ERROR_EXIT_CODE = 2
_INTERRUPT_EXIT_CODE = 130


def _enable_garbage_collection() -> None:
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def run_script() -> None:
    """Run `main` in a process of its own, in which SIGTERM acts as Ctrl-C."""
    gc.disable()  # collecting among the objects that torch imports costs half a second
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    exit_code = main(on_imported=_enable_garbage_collection)
    gc.freeze()
    sys.exit(exit_code)


def main(
    arguments: Sequence[str] | None = None, on_imported: Callable[[], None] = lambda: None
) -> int:
    """Run the command `arguments`, by default `sys.argv`'s, and return its exit code.

    `on_imported` is called once the mode's modules are imported.
    """
    start_time = time.perf_counter()  # the budget covers the lazy imports
    try:
        flags, typed_settings = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        if flags.help or flags.version:
            print(format_help(flags.mode) if flags.help else f"recbole-rgcf {__version__}")
            return 0
        import_module(".serving" if flags.mode in SERVING_MODES else ".commands", __name__)
        on_imported()
        with enable_console_logging(bool(flags.verbose)):
            if flags.mode in SERVING_MODES:
                run_serving_mode(flags, typed_settings)
                return 0
            return _INTERRUPT_EXIT_CODE if run_data_mode(flags, typed_settings, start_time) else 0
    except BrokenPipeError:  # the reader of standard output, such as `head`, has closed it
        redirect_to_null(sys.stdout)
        return 0
    except (RGCFError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _ERROR_EXIT_CODE
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the finished trials.", file=sys.stderr)
        return _INTERRUPT_EXIT_CODE
