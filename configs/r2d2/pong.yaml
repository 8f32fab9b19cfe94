# Pong on two cores, with the small network of apex/pong.
env:
  id: ALE/Pong-v5
  sticky_actions: false
algorithm:
  name: r2d2
  gamma: 0.99
  learning_rate: 5e-4
  target_every_updates: 125
  epsilon_decay_steps: 30_000
  burn_in: 2
  sequence_length: 10
network:
  convolutions: [[16, 4, 4], [32, 4, 3], [32, 3, 1]]
  torso_kwargs:
    zero_byte: 87  # the brightness of Pong's background
  hidden: [256]
actors:
  envs: 8
  chunk_length: 64
replay:
  capacity: 100_000
  samples_per_step: 4
learner:
  batch_size: 12
evaluation:
  cpu_share: 0.15
  confirm_episodes: 10
stop:
  env_steps: 2e6
  eval_return: 18
