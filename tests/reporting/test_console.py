import logging
import os
import sys

from recbole_rgcf.reporting.console import enable_console_logging

log = logging.getLogger("recbole_rgcf.module")


def test_messages_go_to_standard_error_only_inside_the_block(capsys):
    with enable_console_logging():
        log.info("inside")
        log.debug("hidden")
    log.info("outside")
    assert capsys.readouterr() == ("", "inside\n")


def test_closed_pipe_drops_messages_and_accepts_later_writes(monkeypatch):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "w") as stream, enable_console_logging():
        monkeypatch.setattr(sys, "stderr", stream)
        log.info("dropped")
        assert os.write(write_end, b"warning") == 7


def test_missing_standard_error_sends_nothing_to_standard_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    with enable_console_logging():
        log.info("dropped")
    assert capsys.readouterr().out == ""
