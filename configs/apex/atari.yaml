# The network and settings of Horgan et al. (2018), for many actors and a GPU.
# Pick the game with --set env.id=ALE/Seaquest-v5. It runs until it is stopped.
env:
  id: ALE/Breakout-v5
  sticky_actions: false
algorithm:
  name: apex
  n_step: 3
  optimizer: rmsprop
  learning_rate: 6.25e-5
  optimizer_epsilon: 1.5e-7
  max_grad_norm: 40
  target_every_updates: 2_500
  epsilon_decay_steps: 0
network:
  torso: nature
  hidden: []
  head_hidden: [512]  # for the value and for the advantages
actors:
  chunk_length: 100
replay:
  capacity: 2_000_000  # the warm-up is then 50,000 steps
  samples_per_step: null
  beta: 0.4
learner:
  batch_size: 512
  metrics_seconds: 10
checkpoint:
  every_seconds: 600
