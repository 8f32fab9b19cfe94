# Atari on two cores: one convolution and cosine pooling, for games of a few things on a still ground.
# Pick the game with --set env.id=ALE/Boxing-v5, and its own stop.eval_return.
env:
  id: ALE/Pong-v5
  sticky_actions: false
  kwargs: {img_height: 42, img_width: 42}
  life_loss_terminal: true  # Pong has no lives; this is for games such as Breakout
algorithm:
  name: apex
  n_step: 5
  learning_rate: [[100_000, 5e-4], [300_000, 2e-4]]
  target_every_updates: 250
  epsilon_decay_steps: 30_000
network:
  convolutions: [[16, 4, 2]]
  torso_kwargs:
    zero_byte: 87  # the brightness of Pong's background
    motion_gain: 2
    subtract_background: true
    cosines: 8
  hidden: [256, 128]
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
  episodes: 1  # games played together all last as long as the longest
  max_steps: 10_000  # a greedy player may never serve Breakout's ball
  cpu_share: 0.15
  confirm_episodes: 11
stop:
  env_steps: 2e6
  eval_return: 18
