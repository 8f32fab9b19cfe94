"""Arguments: Redis's URL and a count. So many replays in turn are killed as a request arrives."""

import os
import signal
import sys
import uuid

from apex_zmq.transport.records import LearnerHeartbeat, ReplayAddress
from apex_zmq.transport.sockets import ReplaySockets
from apex_zmq.transport.store_client import StoreClient
from tests.processes import wait_for

store = StoreClient(sys.argv[1], "default")
run_id = wait_for(lambda: store.read(LearnerHeartbeat)).run_id
for _ in range(int(sys.argv[2])):
    if not os.fork():
        sockets = ReplaySockets("127.0.0.1", 0, 0)
        address = ReplayAddress(
            run_id=run_id,
            replay_id=uuid.uuid4().hex,
            for_actors=f"tcp://127.0.0.1:{sockets.actor_port}",
            for_learner=f"tcp://127.0.0.1:{sockets.learner_port}",
        )
        wait_for(lambda a=address, s=sockets: store.enlist(a, a.replay_id) or s.receive(1)[1], 30)
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
