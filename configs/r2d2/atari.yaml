# The network and settings of Kapturowski et al. (2019), for many actors and a GPU.
# Pick the game with --set env.id=ALE/Seaquest-v5. It runs until it is stopped.
env:
  id: ALE/Breakout-v5
  sticky_actions: false
algorithm:
  name: r2d2
  learning_rate: 1e-4
  optimizer_epsilon: 1e-3
  max_grad_norm: 40
  target_every_updates: 2_500
  epsilon_decay_steps: 0
  burn_in: 40
  sequence_length: 80
network:
  lstm_size: 512
  head_hidden: [512]
actors:
  envs: 8
  poll_seconds: 1
  chunk_seconds: 10
replay:
  capacity: 4_000_000
  samples_per_step: null
learner:
  batch_size: 64
  publish_seconds: 1
  metrics_seconds: 10
checkpoint:
  every_seconds: 600
