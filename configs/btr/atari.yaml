# Beyond the Rainbow (Clark et al., 2024), for one GPU. Pick the game with --set env.id=ALE/Qbert-v5.
env:
  id: ALE/Breakout-v5
  sticky_actions: true
algorithm:
  name: btr
  huber_loss: true
  gamma: 0.997
  n_step: 3
  learning_rate: 1e-4
  optimizer_epsilon: 1.95e-5  # 0.005 over the batch's size
  max_grad_norm: 10
  target_every_updates: 500
  epsilon: 0.01
  epsilon_alpha: 0
  epsilon_decay_steps: 2e6
network:
  torso: wide_resnet
  hidden: []
  head_hidden: [512]
actors:
  chunk_length: 64
replay:
  capacity: 1_048_576
  warmup_steps: 200_000
  samples_per_step: 4
  alpha: 0.2
  beta: 0.4
learner:
  batch_size: 256
  metrics_seconds: 10
checkpoint:
  every_seconds: 600
stop:
  env_steps: 5e7
