# The network and settings of Kapturowski et al. (2019), for many actors and a GPU.
# Pick the game with --set env.id=ALE/Seaquest-v5. It runs until it is stopped.
env:
  id: ALE/Breakout-v5
  sticky_actions: false
algorithm:
  name: r2d2
  learning_rate: 1e-4
  optimizer_epsilon: 1.25e-5  # 1e-3 and 40 for a loss that is summed over the 80 steps, not averaged
  max_grad_norm: 0.5
  target_every_updates: 2_500
  epsilon_decay_steps: 0
  burn_in: 40
  sequence_length: 80
network:
  lstm_size: 512
  head_hidden: [512]
replay:
  capacity: 4_000_000
  samples_per_step: null
  alpha: 0.9
  beta: 0.6
learner:
  batch_size: 64
  metrics_seconds: 10
checkpoint:
  every_seconds: 600
