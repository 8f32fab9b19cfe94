env:
  id: CartPole-v1
algorithm:
  name: rainbow
  n_step: 5
  learning_rate: 1e-3
  target_every_updates: 50
  min_value: 0
  max_value: 100  # 1 a step, for ever, at gamma 0.99
replay:
  capacity: 50_000
stop:
  env_steps: 1e6
  eval_return: 475
