# Self-play on PettingZoo's Connect Four. Needs the pettingzoo extra.
env:
  id: pettingzoo.classic.connect_four.connect_four:raw_env  # masks make its checking wrappers needless
algorithm:
  name: apex
  gamma: 0.9
  n_step: 1  # an action's value is then not blurred by later random moves
  learning_rate: [[0, 1e-3], [1e6, 7e-4], [2e6, 1e-4]]
  target_every_updates: 100
  epsilon: 0.5
  epsilon_alpha: 2.5
network:
  convolutions: [[96, 4, 1]]  # each sees a whole line of four
  hidden: [128]
actors:
  envs: 128
  chunk_length: 16
replay:
  capacity: 300_000
  samples_per_step: 6
learner:
  batch_size: 256
self_play:
  enabled: true
  current: 0.9
  pool: 0.1
  fixed: 0
  every_steps: 100_000
evaluation:
  episodes: 100
  every_steps: 150_000
stop:
  env_steps: 2e6
