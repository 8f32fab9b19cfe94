"""What makes a role's start quick leaves nothing behind."""

import gc
import time
from contextlib import suppress

import pytest

from apex_zmq.system.memory import collector_paused
from apex_zmq.system.timers import eager_at_first


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_as_it_was_after_an_import_that_fails(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with suppress(ImportError), collector_paused():
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()


def test_a_role_polls_often_only_just_after_its_start(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    assert eager_at_first(0.2, began=100.0) == 0.02
    assert eager_at_first(0.2, began=96.0) == 0.2
