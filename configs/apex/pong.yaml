# Pong on two cores: a small network, and settings that get far on few steps.
env:
  id: ALE/Pong-v5
  sticky_actions: false
  life_loss_terminal: true  # Pong has no lives; this is for games such as Breakout
algorithm:
  name: apex
  n_step: 5
  learning_rate: 5e-4
  target_every_updates: 250
  epsilon_decay_steps: 30_000
network:
  convolutions: [[16, 4, 4], [32, 4, 3], [32, 3, 1]]
  torso_kwargs:
    zero_byte: 87  # the brightness of Pong's background
    motion_gain: 3
  hidden: [256]
actors:
  envs: 8
  chunk_length: 64
replay:
  capacity: 100_000
  samples_per_step: 4
learner:
  batch_size: 64
  mixed_precision: false  # no faster with a network this small
evaluation:
  episodes: 3
  cpu_share: 0.15
  confirm_episodes: 10
stop:
  env_steps: 2e6
  eval_return: 18
