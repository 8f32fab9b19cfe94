import signal
import threading
import time
from unittest.mock import Mock

import pytest
import torch

from apex_zmq.learner.feed.prefetcher import Prefetcher
from tests.gpu.runs import SmallRun, small_config


@pytest.mark.timeout(30)
def test_the_wait_for_a_batch_ends_though_a_signals_handler_outlasts_it():
    pipeline = SmallRun(small_config("apex", False, "vector"), torch.device("cpu")).pipeline
    prefetcher = Prefetcher(Mock(**{"find.return_value": {}}), "", pipeline)
    before = signal.signal(signal.SIGUSR2, lambda *_: time.sleep(0.4))
    sender = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR2])
    try:
        sender.start()
        assert prefetcher.get(0.3) is None
    finally:
        sender.join()
        prefetcher.close()
        signal.signal(signal.SIGUSR2, before)
