"""A run's log file, when the caller has logging of its own."""

import logging

import pytest

import apex_zmq
from apex_zmq.monitoring.logs import log_file


@pytest.mark.parametrize(
    ("name", "level", "heard"),
    [
        ("", logging.ERROR, []),
        ("", logging.WARNING, ["warning"]),
        ("", logging.DEBUG, ["debug", "info", "warning"]),
        ("apex_zmq", logging.INFO, ["info", "warning"]),
        ("apex_zmq.part", logging.DEBUG, ["debug", "info", "warning"]),
    ],
)
def test_the_file_gets_info_and_the_caller_what_it_asked_for(tmp_path, caplog, name, level, heard):
    caplog.set_level(level, name)
    caplog.handler.setLevel(logging.NOTSET)  # as logging.basicConfig leaves its own
    package, log = logging.getLogger("apex_zmq"), logging.getLogger("apex_zmq.part")
    before = (package.level, package.propagate, [*package.handlers])
    with log_file(tmp_path / "log"):
        for word in ("debug", "info", "warning"):
            getattr(log, word)(word)
    assert caplog.messages == heard
    assert (tmp_path / "log").read_text().split()[2::3][-2:] == ["info", "warning"]
    assert (package.level, package.propagate, package.handlers) == before


def test_a_serial_run_from_python_leaves_a_log(tmp_path):
    apex_zmq.train("apex/cartpole", tmp_path, {"stop.updates": 1}, serial=True)
    apex_zmq.train(None, tmp_path, {"stop.updates": 2}, serial=True, resume=True)
    assert "resuming at 1 updates" in (tmp_path / "logs/serial.log").read_text()
