env:
  id: CartPole-v1
algorithm:
  name: r2d2
  gamma: 0.99
  learning_rate: 2e-3
  target_every_updates: 25
  burn_in: 4
  sequence_length: 8
network:
  hidden: [64]
  lstm_size: 64
  head_hidden: [64]
replay:
  capacity: 50_000
learner:
  batch_size: 32
stop:
  env_steps: 2e6
  eval_return: 475
