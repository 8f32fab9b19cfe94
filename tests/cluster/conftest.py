import pytest

from tests.processes import BRISK, ENDLESS


@pytest.fixture
def role(shell, idle_redis):
    return lambda name, *arguments: shell(name, *arguments, env={"APEX_REDIS": idle_redis.url})


@pytest.fixture
def learner(role):
    def start(*arguments, run_dir="run"):
        return role(
            "learner", "apex/cartpole", f"--run-dir={run_dir}", *BRISK, *ENDLESS, *arguments
        )

    return start
