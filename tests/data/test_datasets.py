"""Datasets in and out: what is recorded comes back exactly, and a bad one is refused by name."""

import json
import shutil
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import apex_zmq
from apex_zmq.data.loading import as_chunks, read_episodes
from apex_zmq.experience.episodes import as_block, join
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import FIRST, TERMINATED, TRUNCATED, is_step
from apex_zmq.seeds import Stream, env_seed
from apex_zmq.spaces.actions import describe_actions
from tests.data.recording import recorded
from tests.pipeline import every_item, resolve_config

CARTPOLE = {"id": "CartPole-v1"}
SPACES = gym.spaces
ACTIONS = [
    SPACES.Discrete(3, start=-1),
    SPACES.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [2, 3]]),
    SPACES.MultiBinary(3),
    SPACES.Box(np.float32([2, -np.inf, 1]), np.float32([4, np.inf, np.inf])),
    SPACES.Dict(
        a=SPACES.Box(-3, 3, (2,)), b=SPACES.Tuple([SPACES.Discrete(2), SPACES.Box(0, 9, (), int)])
    ),
]


@pytest.mark.parametrize("space", ACTIONS, ids=str)
def test_an_action_is_stored_so_that_it_decodes_to_itself(space):
    actions = describe_actions("", space)
    forms = [actions, actions.as_product()] if actions.kind == "MultiDiscrete" else [actions]
    space.seed(0)
    for form in forms:
        for action in (space.sample() for _ in range(20)):
            (back,) = form.decode_each(form.encode_one(action)[None])
            np.testing.assert_allclose(
                *(SPACES.flatten(space, x) for x in (back, action)), atol=1e-6
            )


@pytest.mark.parametrize("wrong", [2, -2, 0.5, [0, 0], None, "up", np.nan])
def test_an_action_outside_its_space_is_refused(wrong):
    with pytest.raises(ValueError, match="action"):
        describe_actions("", ACTIONS[0]).encode_one(wrong)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 3), st.integers(1, 5))
def test_each_step_of_joined_episodes_is_in_one_item(lengths, stride, items):
    flags = [np.uint8([FIRST, *[0] * (length - 1), TRUNCATED]) for length in lengths]
    rows, window = join([{"flags": each} for each in flags]), Window(2, stride, 3, stride)
    block = as_block(rows | {"row": np.arange(len(rows["flags"]))}, window, items)
    own = slice(window.before, window.before + items * stride)
    steps = block["row"][:, own][is_step(block["flags"][:, own])]
    assert steps.tolist() == np.flatnonzero(is_step(rows["flags"])).tolist()


@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_pictures_masks_stacks_and_time_limits_come_back_exactly(tmp_path, source):
    env = {"id": "tests.toys:Panel", "kwargs": {"source": source, "side": 36, "steps": 9}}
    env["wrappers"] = [{"id": "TimeLimit", "kwargs": {"max_episode_steps": 4}}]
    folder = recorded(tmp_path / "demos", env, episodes=2)
    resolved = resolve_config({"env": env | {"frame_stack": 2}, "data": {"datasets": folder}})
    episodes, algorithm = [*read_episodes(*resolved)], resolved.algorithm()
    envs, action = resolved.environments(1), np.zeros(1, np.int32)
    step = envs.reset(env_seed(2**63, Stream.ENVIRONMENTS, 0, 1))
    for rows in episodes:
        assert rows["flags"].tolist() == [FIRST, 0, 0, 0, TRUNCATED]
        for t in range(5):
            np.testing.assert_array_equal(rows["observation"][t], step.observation[0])
            assert (rows["reward"][t], rows["flags"][t]) == (step.reward[0], step.flags[0])
            step = envs.step(np.arange(1), action + rows["action"][t])
    chunks = [*as_chunks(episodes, *resolved, algorithm.layout)]
    batch = algorithm.prepare(every_item(resolved, chunks))
    frames = episodes[1]["observation"]
    np.testing.assert_array_equal(batch.s_t[4], np.concatenate([frames[0], frames[0]]))
    np.testing.assert_array_equal(batch.s_next[7], np.concatenate([frames[3], frames[4]]))
    assert batch.returns.discount[7] == pytest.approx(0.99)


def test_minari_reads_a_recording_and_builds_its_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    recorded(tmp_path / "my demos", CARTPOLE)
    dataset = minari.load_dataset("my demos")
    assert (dataset.total_episodes, dataset.spec.dataset_name) == (4, "my_demos")
    assert all(episode.terminations[-1] and not episode.truncations.any() for episode in dataset)
    assert dataset.recover_environment().spec.id == "CartPole-v1"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_minari_wrote_trains_by_its_id_with_the_masks_of_its_infos(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "local"))
    episode = EpisodeBuffer(
        observations=[np.full((40, 40, 3), 60 * t, np.uint8) for t in range(3)],
        actions=[0, 0],
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={"action_mask": np.int8([[1, 1, 0]] * 3), "executed_action": np.array([0, 1, 0])},
    )
    spaces = {"observation_space": SPACES.Box(0, 255, (40, 40, 3), np.uint8)}
    minari.create_dataset_from_buffers(
        "ours/logs-v0", [episode] * 3, action_space=SPACES.Discrete(3), **spaces
    )
    config = {"data": {"datasets": ["ours/logs-v0"]}, "algorithm": {"name": "cql"}}
    rows = next(read_episodes(*resolve_config(config)))
    assert (rows["action"][:2].tolist(), rows["flags"][-1]) == ([1, 0], TERMINATED)
    apex_zmq.train(
        config, tmp_path / "run", {"stop.updates": 2, "learner.batch_size": 4}, serial=True
    )
    shown = {"observation": episode.observations[0], "action_mask": np.int8([0, 0, 1])}
    assert apex_zmq.load_policy(tmp_path / "run").act(shown) == 2


def change_episode(name, change):
    def damage(data):
        with h5py.File(data / "main_data.hdf5", "a") as file:
            values = change(file[f"episode_2/{name}"][()])
            del file[f"episode_2/{name}"]
            file[f"episode_2/{name}"] = values

    return damage


def change_metadata(**changes):
    def damage(data):
        metadata = json.loads((data / "metadata.json").read_text()) | changes
        (data / "metadata.json").write_text(json.dumps({k: v for k, v in metadata.items() if v}))

    return damage


def cut_short(data):
    path = data / "main_data.hdf5"
    path.write_bytes(path.read_bytes()[:9000])


CODE = json.dumps({"id": "Own-v0", "entry_point": "tests.data.never_imported:Env"})
DAMAGES = {
    "is no folder": shutil.rmtree,
    "is damaged: ": lambda data: (data / "metadata.json").write_text("{"),
    "is damaged in episode 0": cut_short,
    "episode 2: step 0 has nan": change_episode("observations", lambda x: x * np.nan),
    "episode 2: step 1 has the reward inf": change_episode("rewards", lambda x: x * np.inf),
    "one observation more": change_episode("observations", lambda x: x[1:]),
    "outside its space": change_episode("actions", lambda x: x + 2),
    "before its last step": change_episode("terminations", lambda x: ~x),
    "episode 4": change_metadata(total_episodes=5),
    "its metadata says 7": change_metadata(total_steps=7),
    "would run its code": change_metadata(observation_space=None, env_spec=CODE),
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_a_damaged_dataset_is_refused_by_name_before_anything_starts(tmp_path, cause):
    folder = recorded(tmp_path / "demos", CARTPOLE)
    DAMAGES[cause](tmp_path / "demos/data")
    with pytest.raises(apex_zmq.ConfigError, match=f"data.datasets: {folder}.*{cause}"):
        apex_zmq.train("apex/cartpole", tmp_path / "run", {"data.datasets": [folder]}, serial=True)
    assert not (tmp_path / "run").exists()


def test_another_environments_dataset_is_refused(tmp_path):
    overrides = {"data.datasets": [recorded(tmp_path / "demos", {"id": "Acrobot-v1"}, episodes=1)]}
    said = r"demos does not fit the run: its observation is vector \[6\], and .* vector \[4\]"
    with pytest.raises(apex_zmq.ConfigError, match=said):
        apex_zmq.train("apex/cartpole", tmp_path / "run", overrides, serial=True)


def test_the_environment_that_a_dataset_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "named.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    folder = recorded(tmp_path / "demos", CARTPOLE)
    change_metadata(env_spec=CODE.replace("tests.data.never_imported", "named"))(
        tmp_path / "demos/data"
    )
    config = {"data": {"datasets": [folder]}, "algorithm": {"name": "bc"}, "stop": {"updates": 1}}
    assert apex_zmq.train(config, tmp_path / "run", serial=True)["updates"] == 1
    assert "named" not in sys.modules


class Keyed(gym.Env):
    observation_space = action_space = SPACES.Discrete(2)
    episodes = 0

    def __init__(self, token="", fails_at=None):
        self.fails_at = fails_at

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return 0, {}

    def step(self, action):
        assert self.episodes != self.fails_at, "the cable came loose"
        return 1, 1.0, True, False, {"executed_action": 1}


@pytest.mark.parametrize("token", ["${SIM_TOKEN}", "hunter2hunter2"])
def test_a_recording_holds_the_executed_actions_and_no_secret(tmp_path, monkeypatch, token):
    monkeypatch.setenv("SIM_TOKEN", "hunter2hunter2")
    env = {"id": f"{__name__}:Keyed", "kwargs": {"token": token}}
    recorded(tmp_path / "demos", env, episodes=9)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("demos/data/*"))
    assert {int(each.actions[0]) for each in minari.MinariDataset(tmp_path / "demos/data")} == {1}


def test_a_failure_keeps_the_episodes_before_it(tmp_path):
    with pytest.raises(apex_zmq.RunError, match=r"episode 30 failed.*cable came loose"):
        recorded(
            tmp_path / "d", {"id": f"{__name__}:Keyed", "kwargs": {"fails_at": 30}}, episodes=40
        )
    assert minari.MinariDataset(tmp_path / "d/data").total_episodes == 29


def test_record_plays_a_run_or_its_checkpoint_and_replaces_nothing(shell, tmp_path):
    apex_zmq.train("ppo/cartpole", tmp_path / "run", {"stop.updates": 1}, serial=True)
    shell("record", "run", "--steps=100", "--sample", "--output=a").expect(0)
    shell("record", "run/checkpoints/last.safetensors", "--episodes=2", "--output=b").expect(0)
    assert 100 <= minari.MinariDataset(tmp_path / "a/data").total_steps < 200
    policy, (episode, _) = (
        apex_zmq.load_policy(tmp_path / "run", "last"),
        minari.MinariDataset(tmp_path / "b/data"),
    )
    assert episode.actions.tolist() == [*map(policy.act, episode.observations[:-1])]
    assert "a exists, so it stays" in shell("record", "run", "--output=a").expect(2).stderr
    assert "give --policy" in shell("record", "ppo/cartpole", "--output=c").expect(2).stderr


def first_action(observation):
    return -1


def test_what_could_not_be_read_back_is_not_recorded(tmp_path):
    with pytest.raises(apex_zmq.RunError, match="that its mask forbids"):
        recorded(tmp_path / "a", {"id": f"{__name__}:Lenient"}, f"{__name__}:first_action")
    with pytest.raises(apex_zmq.ConfigError, match="cannot store the part 'arm/angle'"):
        recorded(tmp_path / "b", {"id": f"{__name__}:Lenient", "kwargs": {"part": "arm/angle"}})
    assert not [*tmp_path.glob("*/data")]


class Lenient(gym.Env):
    action_space = SPACES.Discrete(2, start=-1)

    def __init__(self, part="angle"):
        self.observation_space, self.shown = SPACES.Dict({part: SPACES.Discrete(2)}), {part: 0}

    def action_masks(self):
        return [False, True]

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, 1.0, True, False, {"grip": 3}


def test_a_run_with_no_environment_knows_the_recordings_stack_and_mask(shell, tmp_path):
    env = {"id": f"{__name__}:Lenient", "frame_stack": 3, "info_metrics": ["grip"]}
    config = {"data": {"datasets": recorded(tmp_path / "d", env)}, "algorithm": {"name": "bc"}}
    assert minari.MinariDataset(tmp_path / "d/data")[0].infos["grip"][-1] == 3
    assert resolve_config(config).config.env.frame_stack == 3
    apex_zmq.train(config, tmp_path / "run", {"stop.updates": 1}, serial=True)
    assert shell("evaluate", "run", "--json", f"--set=env.id={env['id']}").json()["mean"] == 1
