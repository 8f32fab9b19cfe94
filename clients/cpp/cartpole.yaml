# Trains on the clients that cartpole.cpp builds.
env:
  id: external
  observation_space: {type: Box, shape: [4]}
  action_space: {type: Discrete, n: 2}
algorithm:
  name: apex
  learning_rate: 1e-3
  n_step: 5
  target_every_updates: 50
  normalize_observations: true
actors:
  port: 5600
replay:
  warmup_steps: 2_000
stop:
  eval_return: 475
