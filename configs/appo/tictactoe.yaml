# Self-play on PettingZoo's tic-tac-toe. Needs the pettingzoo extra.
env:
  id: pettingzoo.classic.tictactoe.tictactoe:raw_env  # the masks make its checking wrappers needless
  layout: vector
algorithm:
  name: appo
  unroll_length: 12
  learning_rate: [[0, 2e-3], [1e6, 3e-4]]
  entropy_cost: [[0, 0.15], [1e6, 0.05]]
actors:
  envs: 128
learner:
  batch_size: 128
self_play:
  enabled: true
  current: 0.5
  pool: 0.2
  fixed: 0.3
  every_steps: 50_000
evaluation:
  episodes: 200
  every_steps: 100_000
stop:
  env_steps: 1e6
