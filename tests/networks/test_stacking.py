import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.acting.frame_stacks import FrameStacks
from apex_zmq.experience.rows import FIRST, is_step
from apex_zmq.networks.stacking import stack_at
from apex_zmq.seeds import Stream, env_seed
from tests.pipeline import every_item, make_actor, play, resolve_config, step_all, toy


@given(st.integers(1, 5), st.integers(1, 12), st.integers(0, 99))
def test_the_learners_stacks_are_the_actors_and_hold_one_episode(stack, chunk_length, seed):
    overrides = {"env.frame_stack": stack, "actors.chunk_length": chunk_length, "seed": seed}
    resolved = resolve_config(toy("Noise"), overrides)
    batch = every_item(resolved, play(make_actor(resolved), 40))
    rows = torch.full((len(batch.flags),), stack - 1)
    learners = stack_at(batch.observation, batch.flags, rows, stack)

    twin, places, actors = resolved.environments(1), np.zeros((1, stack), np.int64), []
    stacks = FrameStacks(1, stack, resolved.spaces.observation.stored, torch.device("cpu"))
    step = twin.reset(env_seed(seed, Stream.ENVIRONMENTS, 0, 1))
    for _ in range(40):
        if step.flags[0] & FIRST:
            episode = [step.observation[0]] * stack
        episode.append(step.observation[0])
        stacks.add(step._replace(observation=255 - step.observation), places, remember=False)
        stacks.add(step, places, remember=True)
        stacked = stacks.stacked(torch.from_numpy(places))[0].clone()
        np.testing.assert_array_equal(stacked, np.concatenate(episode[-stack:], axis=-1))
        if is_step(step.flags)[0]:
            actors.append(stacked)
        step = step_all(twin, [0])
    np.testing.assert_array_equal(learners, torch.stack(actors), strict=True)
