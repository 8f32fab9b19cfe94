# Three agents share one policy in simple_spread. Needs the pettingzoo extra, and mpe2.
env:
  id: mpe2:mpe/simple_spread-v4
algorithm:
  name: appo
  gamma: 0.9
  trace_lambda: 0.8
  unroll_length: 26  # the rows of one episode
  learning_rate: [[0, 2e-3], [2e6, 3e-4]]
  normalize_observations: true
  normalize_returns: true
actors:
  count: 2
  envs: 16
learner:
  batch_size: 48
evaluation:
  every_steps: 200_000
stop:
  env_steps: 3e6
