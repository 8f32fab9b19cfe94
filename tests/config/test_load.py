import pytest

from apex_zmq import ConfigError
from apex_zmq.config.load import dump_config, load_config, parse_assignments, shipped_names
from apex_zmq.resolve import resolve
from tests.pipeline import quick_config, resolve_config, toy

TEXT = """\
# Größe
env:
  id: CartPole-v1
algorithm:
  learning_rate: 1e-4
replay:
  capacity: 100_000
actors:
  # envs: 4
stop:
  env_steps: 1e6
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_read_alike_however_they_were_saved(tmp_path, encoding, newline):
    path = tmp_path / "my config.yaml"
    path.write_text(TEXT, encoding=encoding, newline=newline)
    config = resolve_config(path).config
    assert config.algorithm.learning_rate == 0.0001
    assert (config.replay.capacity, config.stop.env_steps) == (100_000, 1_000_000)
    assert isinstance(config.stop.env_steps, int)


def test_set_values_are_yaml():
    assignments = ["algorithm.learning_rate=1e-4", "stop.env_steps=1e6", "replay.capacity=100_000"]
    assignments += ["stop.eval_return=null", "network.hidden=[8, 4]", "seed=1", "seed=2"]
    config = load_config("apex/cartpole", parse_assignments(assignments))
    assert config.algorithm.learning_rate == 0.0001
    assert (config.stop.env_steps, config.replay.capacity) == (1_000_000, 100_000)
    assert (config.stop.eval_return, config.network.hidden, config.seed) == (None, (8, 4), 2)


def test_a_section_that_is_set_twice_keeps_both_and_the_later_key_holds():
    assignments = ["stop={seconds: 1, updates: 2}", "stop.updates=3", "stop={env_steps: 4e5}"]
    stop = load_config("apex/cartpole", parse_assignments(assignments)).stop
    assert (stop.seconds, stop.updates, stop.env_steps) == (1, 3, 400_000)


def test_overrides_may_be_nested_and_leave_their_siblings():
    config = load_config("apex/cartpole", {"stop": {"seconds": 5}})
    assert (config.stop.seconds, config.stop.eval_return) == (5, 475)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("replay.capcity=5", r"replay\.capcity: unknown key; did you mean capacity\?"),
        ("rplay.capacity=5", r"rplay: unknown key; did you mean replay\?"),
        ("replay.batch_size=5", r"did you mean learner\.batch_size"),
        ("algorithm.gama=0.9", r"algorithm\.gama: unknown key; did you mean gamma\?"),
        (
            "algorithm.entropy_cost=0.1",
            r"algorithm\.entropy_cost: apex does not use it, only impala",
        ),
        ("algorithm.lr=0.1", "did you mean learning_rate"),
        ("network.hidden=[true]", "not a switch"),
        ("algorithm.name=apx", "did you mean apex"),
        ("algorithm.name=dqn", "did you mean apex"),
        ("actors.env=4", r"did you mean envs\?"),
        ("algorithm.name=impala", r"(?s)n_step: .*target_every_updates: .* impala/cartpole"),
        ("algorithm.gamma=1.5", r"algorithm\.gamma: .*1\.5"),
        ("algorithm.learning_rate=.nan", r"algorithm\.learning_rate: .*finite"),
        ("actors.envs=0", r"actors\.envs"),
        ("actors.envs=2.5", r"actors\.envs"),
        ("actors.envs=true", r"actors\.envs: true is no value"),
        ("actors=3", "actors: expected a section"),
        ("seed", "expected KEY=VALUE"),
        ("network.hidden=[1,", "--set network.hidden"),
        ("replay.warmup_steps=1e6", "above replay.capacity"),
        ("env.id=CartPol-v1", "did you mean CartPole-v1"),
        ("env.id=nowhere:Thing-v0", "No module named 'nowhere'"),
        ("env.id=Pendulum-v1", "action space Box, which apex cannot act in; use dpg or sac or"),
        ("algorithm.burn_in=8", "not recurrent does not use it"),
        ("network.lstm_size=8", "not recurrent does not use it"),
        ("algorithm.learning_rate=0", "nothing would be learnt"),
        ("algorithm.learning_rate=[[0, 0], [9, 0]]", "nothing would be learnt"),
        ("algorithm.learning_rate=[[9, 1], [9, 0]]", "must rise"),
        ("algorithm.learning_rate=[1, 0]", r"\[env_steps, number\] pairs"),
        ("algorithm.learning_rate=-1", "0 or more"),
        ("env.kwargs.gravity=1", "gravity"),
        ("env.sticky_actions=true", "only for Atari"),
        ("env.life_loss_terminal=true", "gives no info"),
        ("network.torso=nature", "needs images"),
        ("network.torso_kwargs.motion_gain=3", "needs the nature or resnet torso"),
        ("network.torso_kwargs.cosines=3", "only for nature or resnet"),
        ("network.torso_kwargs.subtract_background=true", "only for nature or resnet"),
        ("network.convolutions=[[1, 1, 1]]", "only for the nature torso"),
    ],
)
def test_wrong_settings_are_named(assignment, message):
    with pytest.raises(ConfigError, match=message):
        resolve_config("apex/cartpole", parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("algorithm", "assignment", "message"),
    [
        ("impala", "replay.samples_per_step=8", r"samples_per_step: impala does not use it"),
        ("appo", "replay.alpha=0.6", r"replay\.alpha: appo does not use it"),
        ("impala", "algorithm.clip=0.2", r"algorithm\.clip: impala does not use it, only appo"),
        ("impala", "algorithm.target_every_updates=9", "only apex, .*; its own nearest key is"),
        ("impala", "stop.env_steps=300", "before its first update"),
        ("a3c", "learner.batch_size=8", "a3c does not use it"),
        ("appo", "algorithm.minibatches=999", "some would be empty"),
        ("appo", "algorithm.max_policy_lag=0", "too low for any batch"),
        ("dpg", "network.recurrent=true", "dpg has no recurrent form"),
        ("dpg", "algorithm.dueling=true", "dpg does not use it, only apex"),
        ("dpg", "env.id=CartPole-v1", "action space Discrete, which dpg cannot act in"),
        ("rainbow", "algorithm.min_value=100", r"^algorithm\.min_value \(100\) is not below"),
        ("rainbow", "algorithm.atoms=1", r"algorithm\.atoms"),
        ("r2d2", "algorithm.sequence_stride=99", "steps would be skipped"),
        ("r2d2", "replay.capacity=5", "no sequence fits"),
        ("r2d2", "algorithm.burn_in=1e9", "no sequence fits"),
        ("dpg", "algorithm.last_noise=0", "only one environment exploring"),
        ("r2d2", "network.recurrent=false", "not recurrent does not use it"),
    ],
)
def test_what_an_algorithm_cannot_use_is_refused(algorithm, assignment, message):
    with pytest.raises(ConfigError, match=message):
        resolve_config(quick_config(algorithm), parse_assignments([assignment]))


def test_a_run_that_would_end_before_its_first_chunk_is_refused():
    with pytest.raises(ConfigError, match="an actor's first chunk"):
        resolve_config(toy("Script"), {"algorithm.name": "r2d2", "stop.env_steps": 1000})


def test_a_run_that_would_end_in_its_warm_up_is_refused():
    with pytest.raises(ConfigError, match="before its first update"):
        resolve(load_config("apex/cartpole", {"replay.warmup_steps": 500, "stop.env_steps": 500}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nenv: {id: CartPole-v1}\nseed: 2\n", 'line 3: .*duplicate key "seed"'),
        ("", "expected YAML keys"),
        ("seed: 1\n", r"env\.id: missing"),
        ("env:\n\tid: CartPole-v1\n", "line 2"),
        ("env: !!python/object/apply:os.getcwd []\n", "constructor"),
    ],
)
def test_wrong_files_are_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "a.yaml")


def test_a_missing_file_lists_the_shipped_configs():
    with pytest.raises(ConfigError, match=r"no such config file; shipped: .*apex/cartpole"):
        load_config("apex/nothing")


@pytest.mark.parametrize("name", shipped_names())
def test_a_resolved_config_reads_back_unchanged(tmp_path, name):
    resolved = resolve_config(name)
    (tmp_path / "a.yaml").write_bytes(resolved.config_text())
    assert resolve_config(tmp_path / "a.yaml").config.model_dump() == resolved.config.model_dump()


def test_text_that_looks_like_a_number_stays_text(tmp_path):
    kwargs = {"a": "1e6", "b": "no", "c": "null", "d": "x: [y]\n#z", "e": "100_000"}
    config = load_config({"env": {"id": "CartPole-v1", "kwargs": kwargs}})
    (tmp_path / "a.yaml").write_bytes(dump_config(config))
    assert load_config(tmp_path / "a.yaml").env.kwargs == kwargs


def test_yes_and_no_are_switches_in_keyword_arguments_unless_they_are_quoted(tmp_path):
    text = "env: {id: a, kwargs: {a: no, b: [On, 'no'], no: None, c: n}}\nwandb: {project: no}\n"
    (path := tmp_path / "a.yaml").write_text(text)
    config = load_config(path, parse_assignments(["env.kwargs.d=off", "env.kwargs={e: YES}"]))
    expected = {"a": False, "b": [True, "no"], "no": None, "c": "n", "d": False, "e": True}
    assert (config.env.kwargs, config.wandb.project) == (expected, "no")
    path.write_text(f"version: 1\n{text}")
    assert load_config(path).env.kwargs["a"] == "no"


def test_dotted_keys_in_a_file_are_read_as_in_set(tmp_path):
    text = "env.id: a\nenv:\n  kwargs.x: no\n  kwargs: {y.z: 1}\nstop:\nstop.updates: 3\n"
    (path := tmp_path / "a.yaml").write_text(text)
    config = load_config(path)
    assert (config.env.id, config.env.kwargs, config.stop.updates) == (
        "a",
        {"x": False, "y.z": 1},
        3,
    )
    path.write_text(f"{text}actors: {{envs: 1}}\nactors.envs: 2\n")
    with pytest.raises(ConfigError, match=r"actors\.envs: is given twice"):
        load_config(path)


LAUGHS = "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(9))
CHAIN = "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: &a {kwargs: *a}", r"the alias \*a stands inside what it refers to"),
        ("env: " + "[" * 3000 + "]" * 3000, "nests more than 32 deep"),
        ("? " + "a." * 3000 + "a\n: 1", "nests more than 32 deep"),
        ("a0: &a0 1\n" + CHAIN, "nests more than 32 deep"),
        ("a0: &a0 1\n" + LAUGHS, "more than 100,000 values"),
    ],
    ids=["cycle", "deep", "dotted", "chain", "aliases"],
)
def test_yaml_without_a_modest_size_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "a.yaml")
