"""The HTTP server under load, with the load generator on the same machine."""

import asyncio
import json
import random
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import batched
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import uvloop

from benchmarks.harness import PROGRAM, Measurement, format_targets, measure_command, print_row
from benchmarks.serving import DATASET
from recbole_rgcf.serving.recommender import load

_WORKER_COUNT = 2
_CONNECTION_COUNT = 64
_LOAD_SECONDS = 10
_WARM_UP_COUNT = 500
_MEMORY_REQUEST_COUNT = 100_000
_CACHE_MEGABYTES = _WORKER_COUNT * 32 * 2**20 / 1e6
_P99_TARGET_SECONDS = 0.05


@contextmanager
def start_server(model_directory, worker_count):
    """Yield the port and the process of a server on loopback."""
    flags = "--mode=serve", f"--saved={model_directory}", "--port=0", f"--workers={worker_count}"
    with subprocess.Popen([*PROGRAM, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
            for _ in range(worker_count):
                assert "is ready" in process.stderr.readline()
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def create_bodies(model, kind, count):
    """Return requests of uniformly drawn users: their ids, or their items as a "history"."""
    users = random.Random(0).choices(range(1, len(model.user_ids)), k=count)
    if kind == "user_id":
        return [json.dumps({kind: model.user_ids[user]}).encode() for user in users]
    matrix = model.history.matrix.to_scipy()
    item_lists = (matrix.indices[matrix.indptr[user] : matrix.indptr[user + 1]] for user in users)
    return [json.dumps({kind: [model.item_ids[i] for i in each]}).encode() for each in item_lists]


async def _post_request(connection, body):
    reader, writer = connection
    writer.write(
        b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    )
    head = await reader.readuntil(b"\r\n\r\n")
    content = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    assert head.startswith(b"HTTP/1.1 200"), content


async def _generate_load(port, bodies, rate):
    connections = asyncio.Queue()
    for _ in range(_CONNECTION_COUNT):
        connections.put_nowait(await asyncio.open_connection("127.0.0.1", port))
    latencies = []

    async def send_request(connection, body, due_time):
        await _post_request(connection, body)
        latencies.append(time.perf_counter() - due_time)
        connections.put_nowait(connection)

    rng = random.Random(0)
    start_time = due_time = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for body in bodies:
            due_time = due_time + rng.expovariate(rate) if rate else time.perf_counter()
            if (delay := due_time - time.perf_counter()) > 0:
                await asyncio.sleep(delay)
            tasks.create_task(send_request(await connections.get(), body, due_time))
    seconds = time.perf_counter() - start_time
    while not connections.empty():
        connections.get_nowait()[1].close()
    return len(bodies) / seconds, np.array(latencies)


def generate_load(port, bodies, rate=None):
    """Send `bodies` with Poisson arrivals at `rate` a second, or else as fast as possible.

    Returns:
        The achieved rate, and each latency. It counts from when the request was due, so a server
        that falls behind cannot hide its queue.
    """
    return uvloop.run(_generate_load(port, bodies, rate))


def _read_megabytes(process):
    return sum(each.memory_info().rss for each in (process, *process.children())) / 1e6


def _print_latency(port, process, bodies, rate, label):
    _, latencies = generate_load(port, bodies[: rate * _LOAD_SECONDS], rate)
    median, p99 = np.quantile(latencies, [0.5, 0.99])
    note = f"median {median * 1e3:.1f} ms; "
    note += format_targets({"p99 under 50 ms": p99 < _P99_TARGET_SECONDS})
    measurement = Measurement(p99, _read_megabytes(process))
    print_row(f"HTTP p99, {rate:,} requests/s, {label}", DATASET, measurement, note=note)


def measure_server(port, process, model):
    """Print the p99 at the target rates, and the resident memory under sustained load."""
    histories = create_bodies(model, "history", 200 * _LOAD_SECONDS)
    users = create_bodies(model, "user_id", 2 * _MEMORY_REQUEST_COUNT)
    generate_load(port, histories[:_WARM_UP_COUNT])
    _print_latency(port, process, histories, 200, "histories")
    _print_latency(port, process, list(dict.fromkeys(users)), 1000, "known users, no cache hit")
    megabytes = [_read_megabytes(process)]
    seconds = 0
    for bodies in batched(users[-_MEMORY_REQUEST_COUNT:], _MEMORY_REQUEST_COUNT // 4, strict=True):
        seconds += len(bodies) / generate_load(port, bodies)[0]
        megabytes.append(_read_megabytes(process))
    note = f"MB after each quarter: {', '.join(f'{value:.0f}' for value in megabytes)}; "
    note += format_targets(
        {"flat, but for the caches": megabytes[-1] - megabytes[0] < _CACHE_MEGABYTES}
    )
    label = f"HTTP, {_MEMORY_REQUEST_COUNT:,} requests"
    print_row(label, DATASET, Measurement(seconds, megabytes[-1]), note=note)
    _print_latency(
        port, process, users[_MEMORY_REQUEST_COUNT // 2 :], 1000, "known users, afterwards"
    )


def benchmark_server(data_path):
    """Serve the default run's model."""
    with TemporaryDirectory() as directory:
        flags = f"--dataset={DATASET}", f"--data_path={data_path}", f"--output={directory}"
        measure_command(*PROGRAM, *flags)
        model = load(directory)
        with start_server(directory, _WORKER_COUNT) as (port, process):
            measure_server(port, process, model)
