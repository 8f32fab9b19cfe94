env:
  id: CartPole-v1
algorithm:
  name: iqn
  n_step: 5
  learning_rate: 1e-3
  target_every_updates: 50
  acting_quantiles: 8
network:
  hidden: [128, 64]
replay:
  capacity: 50_000
stop:
  env_steps: 1e6
  eval_return: 475
