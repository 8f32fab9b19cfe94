# Continuous actions. The policy and the value each have layers of their own.
env:
  id: Pendulum-v1
algorithm:
  name: appo
  gamma: 0.9
  learning_rate: 1e-3
  entropy_cost: 0
  normalize_observations: true
  normalize_returns: true
  unroll_length: 32
  passes: 4
  minibatches: 2
  target_every_updates: 8
network:
  hidden: []
  head_hidden: [64, 64]
stop:
  env_steps: 3e6
  eval_return: -250
