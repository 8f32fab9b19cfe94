env:
  id: CartPole-v1
algorithm:
  name: ppo
  gamma: 0.98
  learning_rate: 1e-3
  unroll_length: 32
  entropy_cost: 0
  normalize_returns: true
  minibatches: 2
network:
  hidden: [64, 64]
stop:
  env_steps: 1e6
  eval_return: 475
