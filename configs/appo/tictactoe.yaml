# Self-play on PettingZoo's tic-tac-toe. Needs the pettingzoo extra.
env:
  id: pettingzoo.classic.tictactoe.tictactoe:raw_env  # masks make its checking wrappers needless
  layout: vector
algorithm:
  name: appo
  unroll_length: 12
  trace_lambda: 0.5
  learning_rate: [[0, 2e-3], [2.4e6, 1e-4]]
  entropy_cost: [[0, 0.3], [2.4e6, 0.1]]  # high, so that rare positions are visited
network:
  hidden: [256, 128]
actors:
  count: 2
  envs: 128
learner:
  batch_size: 64
self_play:
  enabled: true
  current: 0.8
  pool: 0.1
  fixed: 0.1
  every_steps: 100_000
evaluation:
  episodes: 200
  every_steps: 300_000
stop:
  env_steps: 2.4e6
