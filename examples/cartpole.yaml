# A fixed budget and no target, so that the runs' last evaluations can be compared.
env:
  id: CartPole-v1
algorithm:
  name: appo
  learning_rate: 1e-3
  normalize_returns: true
network:
  hidden: [64, 64]
actors:
  envs: 32
learner:
  metrics_seconds: 0.25
evaluation:
  episodes: 10
  every_steps: 5_000
  cpu_share: 0.5  # often enough for curves and for pruning
stop:
  env_steps: 60_000
