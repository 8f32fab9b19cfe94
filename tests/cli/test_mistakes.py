import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train apex/cartpole --set replay.capcity=1", "did you mean capacity?"),
        ("train apex/cartpole --set env.id=Nothing-v0", "unknown environment Nothing-v0"),
        ("evaluate nowhere --grad-cam", "needs --video FILE or --render"),
        ("train apex/cartpole --set learner.device=cuda:99", "no device cuda:99"),
        ("train missing.yaml", "no such config file"),
        ("learner apex/cartpole --set replay.warmup_steps=1e9", "above replay.capacity"),
        ("replay --bind 0.0.0.0", "--insecure"),
        ("replay --key-file nowhere", "--key-file nowhere: No such file"),
        ("train", "give a CONFIG"),
        ("train --resume", "needs the --run-dir"),
        ("learner --resume --run-dir nowhere", "not a run directory"),
        ("train apex/cartpole --init-from nowhere", "no such run or checkpoint"),
        ("train impala/cartpole --set checkpoint.replay=true", "impala does not use it"),
        ("actor --redis hub", "expected a URL"),
        ("evaluate nowhere", "not a run directory"),
        ("status --run-dir nowhere --json", "not a run directory"),
    ],
)
def test_one_message_status_2_and_nothing_started(shell, idle_redis, tmp_path, arguments, message):
    command = shell(*arguments.split(), env={"APEX_REDIS": idle_redis.url}).expect(2)
    (line,) = command.stderr.splitlines()
    assert message in line
    assert command.stdout == ""
    assert not (tmp_path / "runs").exists()


def test_a_run_is_never_overwritten(shell, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "is no run directory" in shell("train", "apex/cartpole", "--run-dir=.").expect(2).stderr
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_status_names_a_redis_that_is_not_there(shell, idle_redis):
    assert str(idle_redis.port) in shell("status", "--redis", idle_redis.url).expect(1).stderr


def test_a_run_that_made_no_update_says_so(shell):
    train = shell("train", "apex/cartpole", "--serial", "--set=stop.env_steps=1000")
    assert "No update was made" in train.expect(0).stderr
