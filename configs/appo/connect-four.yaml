# Self-play on PettingZoo's Connect Four. Needs the pettingzoo extra.
env:
  id: pettingzoo.classic.connect_four.connect_four:raw_env  # masks make its checking wrappers needless
algorithm:
  name: appo
  unroll_length: 16
  gamma: 0.9
  trace_lambda: 0.6
  learning_rate: [[0, 1e-3], [2e6, 7e-4], [4e6, 1e-4]]
  entropy_cost: [[0, 0.05], [4e6, 0.02]]
network:
  convolutions: [[96, 4, 1]]  # each sees a whole line of four
  hidden: [128]
actors:
  count: 2
  envs: 64
learner:
  batch_size: 32
  publish_seconds: 0.1
self_play:
  enabled: true
  current: 0.7
  pool: 0.25
  fixed: 0.05
  every_steps: 100_000
evaluation:
  episodes: 100
  every_steps: 400_000
stop:
  env_steps: 4e6
