import os
from contextlib import closing

import pytest
import torch
from hypothesis import settings

from tests.processes import RedisServer, Shell

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
for variable in [name for name in os.environ if name.startswith("APEX_")]:
    del os.environ[variable]  # or a test could reach the developer's own Redis


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def shell(tmp_path):
    with closing(Shell(tmp_path)) as shell:
        yield shell


@pytest.fixture
def idle_redis(tmp_path):
    """A server that the test starts when it wants to."""
    with closing(RedisServer(tmp_path)) as server:
        yield server


@pytest.fixture
def redis(idle_redis):
    return idle_redis.start()
