import socket

import pytest

from recbole_rgcf.serving.http import server
from recbole_rgcf.serving.http.access import API_KEY_VARIABLE, has_loopback_host, validate_host


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_other_host_than_loopback_needs_a_key(host, run_cli, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("the server tried to bind"))
    monkeypatch.setenv(API_KEY_VARIABLE, " ")
    exit_code, _, errors = run_cli("--mode=serve", "--saved=run", f"--host={host}")
    assert exit_code == 2 and API_KEY_VARIABLE in errors
    monkeypatch.setenv(API_KEY_VARIABLE, "secret")
    validate_host(host)


def test_host_header_must_name_loopback():
    accepted = b"localhost", b"LOCALHOST:80", b"127.0.0.2:8000", b"[::1]:8000"
    refused = b"", b"shop.example", b"127.0.0.1.example:80", b"[::2]", b"\xff"
    assert all(map(has_loopback_host, accepted)) and not any(map(has_loopback_host, refused))


def test_missing_extra_is_named(run_cli, monkeypatch):
    monkeypatch.setattr(server, "find_spec", lambda name: None)
    exit_code, _, errors = run_cli("--mode=serve", "--saved=run")
    assert exit_code == 2 and "[serve]" in errors
