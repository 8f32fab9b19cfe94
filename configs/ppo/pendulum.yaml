env:
  id: Pendulum-v1
algorithm:
  name: ppo
  gamma: 0.9
  learning_rate: 1e-3
  entropy_cost: 0
  normalize_observations: true
  normalize_returns: true
  separate_value_network: true
network:
  hidden: [64, 64]
stop:
  env_steps: 2e6
  eval_return: -200
