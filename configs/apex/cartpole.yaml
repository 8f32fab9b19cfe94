# Solves CartPole in seconds on two cores.
env:
  id: CartPole-v1
algorithm:
  name: apex
  n_step: 5
  learning_rate: 1e-3
  target_every_updates: 50
replay:
  capacity: 50_000
stop:
  env_steps: 1e6
  eval_return: 475
