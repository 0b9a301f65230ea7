"""Run the application on uvicorn, in one process or several."""

import gc
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import uvicorn
lazy from fastapi import FastAPI
lazy from uvicorn.supervisors import Multiprocess

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.runtime import limit_threads, retain_freed_memory
from recbole_rgcf.serving.http.access import get_api_key, validate_host
lazy from recbole_rgcf.serving.http.app import create_app
lazy from recbole_rgcf.serving.recommender import load

log = logging.getLogger(__name__)

_REQUIRED_MODULES = ("fastapi", "uvicorn", "prometheus_client")
_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_SHUTDOWN_TIMEOUT_SECONDS = 30
_HEALTH_CHECK_TIMEOUT_SECONDS = 60  # a worker imports torch before it answers the first check

_worker_settings = ExitStack()


def run_server(
    model_path: Path, host: str, port: int, worker_count: int, thread_count: int
) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in flight.

    Args:
        model_path: The model file, which is loaded again whenever it is replaced.
        host: The address to listen on.
        port: The port; 0 takes a free one.
        worker_count: The number of processes, each of which holds the model.
        thread_count: Torch's threads in each of them.

    Raises:
        SettingsError: The `serve` extra is missing, `host` needs a key, or the port is in use.
        StorageError: The model cannot be loaded.
    """
    validate_host(host)
    if missing_names := [name for name in _REQUIRED_MODULES if not find_spec(name)]:
        raise SettingsError(
            f"--mode=serve needs {', '.join(missing_names)}: install with '.[serve]'."
        )
    create_config = partial(
        uvicorn.Config,
        workers=worker_count,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=_HEALTH_CHECK_TIMEOUT_SECONDS,
    )
    if worker_count == 1:
        with _worker_settings:
            config = create_config(_create_worker_app(model_path, thread_count))
            # After its shutdown, uvicorn raises the signal again.
            with _open_listener(host, port) as listener, suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        return
    load(model_path)  # report a damaged file once, and not from each worker
    config = create_config(partial(_start_worker, model_path, thread_count), factory=True)
    with _open_listener(host, port) as listener, _share_metrics():
        Multiprocess(config, [listener]).run()


def _create_worker_app(model_path: Path, thread_count: int) -> FastAPI:
    _worker_settings.enter_context(limit_threads(thread_count))
    _worker_settings.enter_context(retain_freed_memory())
    app = create_app(model_path, get_api_key())
    gc.freeze()  # a full collection among torch's objects would stall every request
    return app


def _start_worker(model_path: Path, thread_count: int) -> FastAPI:
    """A spawned process has none of its parent's log handlers."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("recbole_rgcf").setLevel(logging.INFO)
    return _create_worker_app(model_path, thread_count)


def _open_listener(host: str, port: int) -> socket.socket:
    is_ipv6 = ":" in host
    # asyncio sets TCP_NODELAY only on the connections of a socket that states its protocol.
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen()
    except (OSError, OverflowError) as error:
        listener.close()
        raise SettingsError(f"Cannot listen on host={host}, port={port}: {error}") from error
    url = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
    log.info("Serving on %s (API reference: %s/docs)", url, url)
    return listener


@contextmanager
def _share_metrics() -> Iterator[None]:
    """Give the workers a directory for their metrics, unless the user has set one."""
    if _METRICS_VARIABLE in os.environ:
        yield
        return
    with TemporaryDirectory(prefix="rgcf-metrics-") as directory:
        os.environ[_METRICS_VARIABLE] = directory
        try:
            yield
        finally:
            del os.environ[_METRICS_VARIABLE]
