# Needs the mujoco extra.
env:
  id: HalfCheetah-v5
algorithm:
  name: dpg
  learning_rate: 1e-3
  first_noise: 0.3
  last_noise: 0.1
  noise_decay_steps: 50_000
replay:
  capacity: 500_000
  warmup_steps: 10_000
  samples_per_step: 16
learner:
  batch_size: 256
evaluation:
  episodes: 5
  confirm_episodes: 15
  every_steps: 10_000
stop:
  env_steps: 5e6
  eval_return: 3_000
