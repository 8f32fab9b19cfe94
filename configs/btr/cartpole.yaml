env:
  id: CartPole-v1
algorithm:
  name: btr
  n_step: 5
  learning_rate: 1e-3
  target_every_updates: 50
replay:
  capacity: 50_000
stop:
  env_steps: 1e6
  eval_return: 475
