# Recurrent IQN, with the sequences and the network of r2d2/cartpole.
env:
  id: CartPole-v1
algorithm:
  name: iqn
  n_step: 5
  learning_rate: 2e-3
  target_every_updates: 25
  acting_quantiles: 8
  burn_in: 4
  sequence_length: 8
network:
  recurrent: true
  hidden: [64]
  lstm_size: 64
replay:
  capacity: 50_000
learner:
  batch_size: 32
stop:
  env_steps: 2e6
  eval_return: 475
