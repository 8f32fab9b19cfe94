env:
  id: CartPole-v1
algorithm:
  name: a3c
  learning_rate: 1e-3
  normalize_returns: true
network:
  hidden: [64, 64]
actors:
  count: 2
stop:
  env_steps: 3e6
  eval_return: 475
