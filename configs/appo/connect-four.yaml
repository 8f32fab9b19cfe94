# Self-play on PettingZoo's Connect Four. Needs the pettingzoo extra.
env:
  id: pettingzoo.classic.connect_four.connect_four:raw_env  # masks make its checking wrappers needless
algorithm:
  name: appo
  unroll_length: 16
  trace_lambda: 0.8
  learning_rate: [[0, 1e-3], [6e6, 2e-4]]
  entropy_cost: [[0, 0.05], [6e6, 0.02]]
network:
  convolutions: [[96, 4, 1]]  # each sees a whole line of four
  hidden: [128]
actors:
  envs: 128
learner:
  batch_size: 128
self_play:
  enabled: true
  current: 0.7
  pool: 0.25
  fixed: 0.05
  every_steps: 100_000
evaluation:
  episodes: 100
  every_steps: 200_000
stop:
  env_steps: 6e6
