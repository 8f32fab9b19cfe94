# Atari on two cores, with the frames and the network of apex/arcade.
env:
  id: ALE/Pong-v5
  sticky_actions: false
  kwargs: {img_height: 42, img_width: 42}
  life_loss_terminal: true
algorithm:
  name: r2d2
  gamma: 0.99
  learning_rate: 5e-4
  target_every_updates: 125
  epsilon_decay_steps: 30_000
  burn_in: 2
  sequence_length: 10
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
  batch_size: 12
  mixed_precision: false
evaluation:
  episodes: 1
  max_steps: 10_000
  cpu_share: 0.15
  confirm_episodes: 11
stop:
  env_steps: 2e6
  eval_return: 18
