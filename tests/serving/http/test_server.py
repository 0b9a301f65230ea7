"""Real server processes on loopback."""

import io
import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from recbole_rgcf.serving.http.access import API_KEY_VARIABLE
from recbole_rgcf.serving.http.schemas import MAX_BODY_BYTES
from tests.conftest import PROGRAM
from tests.processes import TIMEOUT_SECONDS, start_process, wait_until


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    model_directory: Path
    api_key: str

    def open_connection(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS))

    def create_headers(self):
        return {"Content-Type": "application/json", "Authorization": f"Bearer {self.api_key}"}

    def send_request(self, path, body=None, **headers):
        """Return the status and the text; a request with a `body` is a POST."""
        content = json.dumps(body) if isinstance(body, dict) else body
        with self.open_connection() as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, path, content, self.create_headers() | headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def fetch_json(self, path, body=None):
        status, text = self.send_request(path, body)
        assert status == 200, text
        return json.loads(text)

    def read_metric(self, name, **labels):
        families = text_string_to_metric_families(self.send_request("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(each.value for each in samples if (each.name, each.labels) == (name, labels))


@contextmanager
def start_server(model, directory, worker_count=1, api_key=""):
    model.save(directory)
    log_path = directory / "server.log"
    flags = "--mode=serve", f"--saved={directory}", "--port=0", f"--workers={worker_count}"
    environment = os.environ | {API_KEY_VARIABLE: api_key}
    with (
        log_path.open("w") as log,
        start_process([*PROGRAM, *flags], stderr=log, env=environment) as process,
    ):
        try:
            wait_until(lambda: "\n" in log_path.read_text())
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", log_path.read_text())[1])
            yield Server(process, port, directory, api_key)
        finally:
            process.terminate()  # killing the supervisor would leave its workers running
            process.wait(TIMEOUT_SECONDS)
    assert "Traceback" not in log_path.read_text()


@pytest.fixture(scope="module")
def server(temporal_model, tmp_path_factory):
    with start_server(temporal_model, tmp_path_factory.mktemp("served")) as running_server:
        yield running_server


def assert_items_equal(items, table, id_column="item_id"):
    assert [item["item_id"] for item in items] == table[id_column].tolist()
    assert [item["score"] for item in items] == pytest.approx(table["score"].tolist(), abs=1e-4)
    if "source" in table:
        assert [item["source"] for item in items] == table["source"].tolist()


@pytest.mark.parametrize(
    ("path", "body", "flags"),
    [
        ("/recommend", {"user_id": "u1"}, "--users=u1"),
        ("/recommend", {"user_id": 7, "count": 3}, "--users=7 --count=3"),
        ("/recommend", {"history": ["i2", "new", "i1"]}, "--history=i2,new,i1"),
        (
            "/recommend",
            {"history": ["i2", "i1"], "history_times": [1_700_000_900, 1_700_000_100.5]},
            "--history=i2,i1 --history_times=1700000900,1700000100.5",
        ),
        ("/recommend", {"history": []}, "--history="),
        ("/recommend", {"user_id": "u1", "allowed": ["i4", "i5"]}, "--users=u1 --allowed=ids.csv"),
        ("/similar", {"item_id": "i1", "excluded": ["i4", "i5"]}, "--items=i1 --excluded=ids.csv"),
        ("/similar", {"item_id": "new"}, "--items=new"),
    ],
)
def test_list_equals_the_command_lines(server, run_cli, path, body, flags):
    Path("ids.csv").write_text("item_id\ni4\ni5\n")
    output = run_cli(f"--mode={path[1:]}", f"--saved={server.model_directory}", *flags.split())[1]
    id_column = "similar_item_id" if path == "/similar" else "item_id"
    items = server.fetch_json(path, body)["items"]
    assert_items_equal(items, pd.read_csv(io.StringIO(output)), id_column)


def test_predictions_equal_the_models(server, temporal_model):
    pairs = [{"user_id": user, "item_id": item} for user, item in (("u1", "i3"), ("u1", "new"))]
    predictions = server.fetch_json("/predict", {"pairs": pairs})["predictions"]
    assert predictions == [pytest.approx(temporal_model.predict("u1", "i3")[0], abs=1e-4), None]
    assert server.fetch_json("/predict", {"pairs": []}) == {"predictions": []}


def test_concurrent_requests_get_their_own_lists(server, temporal_model):
    users = temporal_model.user_ids[1:81]
    bodies = [{"user_id": user, "count": 3 + n % 2} for n, user in enumerate(users)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda body: server.fetch_json("/recommend", body), bodies))
    for body, answer in zip(bodies, answers, strict=True):
        assert_items_equal(answer["items"], temporal_model.recommend(*body.values()))


INVALID_REQUESTS = [
    ("/recommend", {}, "either user_id or history"),
    ("/recommend", {"user_id": "u1", "history": []}, "either user_id or history"),
    ("/recommend", {"user_id": "u1", "history_times": []}, "history_times needs history"),
    ("/recommend", {"history": ["i1"], "history_times": ["soon"]}, "history_times: .*'soon'"),
    ("/recommend", {"history": ["i1"], "history_times": ["\ud800"]}, "history_times"),
    ("/recommend", {"history": ["i1"], "history_times": [1e300]}, "history_times"),
    ("/recommend", {"user_id": "u1", "count": 0}, "count"),
    ("/recommend", {"user_id": "u1", "count": 1001}, "count: .*1000"),
    ("/recommend", {"user_id": "u1", "count": True}, "count"),
    ("/recommend", {"user_id": "u1", "cuont": 3}, "cuont"),
    ("/recommend", {"user_id": ["u1"]}, "user_id: .*string or an integer"),
    ("/recommend", {"history": ["i1"] * 1001}, "history: .*1000"),
    ("/recommend", {"history": [None]}, "history.0"),
    ("/recommend", {"user_id": float("nan")}, "user_id"),
    ("/recommend", {"user_id": "u1", "\ud800": 1}, ""),
    ("/recommend", b"", "body"),
    ("/recommend", b'{"user_id": ', "JSON"),
    ("/recommend", b"\xff\xfe\xfd", "body"),
    ("/recommend", b"[" * 100_000, "body"),
    ("/recommend", b'{"user_id": ' + b"9" * 5000 + b"}", "body"),
    ("/similar", {"item_id": "i1", "allowed": "i2"}, "allowed"),
    ("/predict", {"pairs": [{"user_id": "u1"}]}, "pairs.0.item_id"),
    ("/predict", {"pairs": [{"user_id": "u", "item_id": "i"}] * 1001}, "pairs: .*1000"),
    ("/recommend", None, "Method"),
    ("/missing", None, "Not Found"),
]


@pytest.mark.parametrize(("path", "body", "cause"), INVALID_REQUESTS, ids=lambda v: str(v)[:24])
def test_invalid_request_gets_a_client_error_that_names_the_cause(server, path, body, cause):
    status, text = server.send_request(path, body)
    assert 400 <= status < 500 and re.search(cause, json.loads(text)["detail"]), text


@pytest.mark.parametrize("user_id", ["", "[PAD]", "\ud800", "\0", 10**40], ids=ascii)
def test_unusual_id_is_an_unknown_user(server, user_id):
    items = server.fetch_json("/recommend", {"user_id": user_id, "excluded": [user_id]})["items"]
    assert {item["source"] for item in items} == {"popular"}


def test_form_encoded_body_is_told_the_content_type(server):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    status, text = server.send_request("/recommend", {"user_id": "u1"}, **headers)
    assert status == 422 and "application/json" in text


def test_large_body_is_refused_by_its_stated_or_its_received_length(server):
    stated = server.send_request("/recommend", b"", **{"Content-Length": str(MAX_BODY_BYTES + 1)})
    chunked = server.send_request("/recommend", iter([b" " * MAX_BODY_BYTES, b"{}"]))
    for status, text in (stated, chunked):
        assert status == 413 and f"{MAX_BODY_BYTES:,} bytes" in text


def test_server_without_a_key_refuses_a_foreign_host_header(server):
    assert server.send_request("/health", Host="shop.example")[0] == 403


def test_health_and_openapi_describe_the_server(server):
    assert server.fetch_json("/health")["user_count"] == 150
    paths = server.fetch_json("/openapi.json")["paths"]
    assert set(paths) == {"/recommend", "/similar", "/predict", "/health", "/metrics"}


def test_port_in_use_gives_one_line(server, run_cli):
    flags = f"--saved={server.model_directory}", f"--port={server.port}", "--workers=2"
    exit_code, _, errors = run_cli("--mode=serve", *flags)
    assert exit_code == 2 and f"port={server.port}" in errors and errors.count("\n") == 1


def has_listener(process):
    with suppress(psutil.Error):
        return any(each.status == psutil.CONN_LISTEN for each in process.net_connections())
    return False


def verify_key_is_required(server):
    for authorization in ("", "Bearer wrong", "Basic secret", "Bearer secrét"):
        for path, body in (("/recommend", {"user_id": "u1"}), ("/metrics", None)):
            assert server.send_request(path, body, Authorization=authorization)[0] == 401
    assert server.send_request("/health", Authorization="", Host="shop.example")[0] == 200
    assert server.fetch_json("/openapi.json")["security"]


def verify_reloads_fail_no_request(server, worker_count, old_model, new_model):
    is_done = Event()

    def request_until_done():
        answers = []
        while not is_done.wait(0.01):
            answers.append(server.fetch_json("/recommend", {"user_id": "u1"}))
        return answers

    def wait_for_reloads(result):
        name = "rgcf_model_reloads_total"
        wait_until(lambda: server.read_metric(name, result=result) >= worker_count)
        for _ in range(4):
            items = server.fetch_json("/recommend", {"user_id": "u1"})["items"]
            assert_items_equal(items, new_model.recommend("u1"))

    log_path = server.model_directory / "server.log"
    wait_until(lambda: log_path.read_text().count("is ready") == worker_count)
    assert_items_equal(
        server.fetch_json("/recommend", {"user_id": "u1"})["items"], old_model.recommend("u1")
    )
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(request_until_done)
        try:
            new_model.save(server.model_directory)
            wait_for_reloads("success")
            os.truncate(server.model_directory / "model.safetensors", 1000)
            wait_for_reloads("failure")
        finally:
            is_done.set()
    request_count = len(future.result()) + 9
    labels = {"path": "/recommend", "status": "200"}
    wait_until(lambda: server.read_metric("rgcf_request_seconds_count", **labels) == request_count)
    assert "previous model stays" in log_path.read_text()


def verify_sigterm_finishes_the_request_in_flight(server):
    body = b'{"user_id": "u1"}'
    headers = server.create_headers() | {"Content-Length": len(body), "Expect": "100-continue"}
    parent = psutil.Process(server.process.pid)
    workers = list(filter(has_listener, parent.children())) or [parent]
    with server.open_connection() as connection:
        connection.request("POST", "/recommend", headers=headers)
        assert b" 100 " in connection.sock.recv(100)  # the application waits for the body
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not any(map(has_listener, workers)))
        connection.send(body)
        assert len(json.load(connection.getresponse())["items"]) == 10
    assert server.process.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize("worker_count", [1, 2])
def test_key_reloads_and_shutdown(worker_count, temporal_model, blend_model, tmp_path):
    with start_server(temporal_model, tmp_path, worker_count, "secret") as server:
        verify_key_is_required(server)
        verify_reloads_fail_no_request(server, worker_count, temporal_model, blend_model)
        verify_sigterm_finishes_the_request_in_flight(server)
