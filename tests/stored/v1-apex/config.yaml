version: 1
seed: 0
env:
  id: CartPole-v1
  kwargs: {}
  frame_stack: 2
  sticky_actions: false
  life_loss_terminal: false
algorithm:
  name: apex
  gamma: 0.99
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.001
  optimizer_epsilon: 2.5e-06
  max_grad_norm: null
  n_step: 5
  target_every_updates: 50
  double: true
  dueling: true
  epsilon: 0.4
  epsilon_alpha: 7.0
  epsilon_decay_steps: 10000
network:
  torso: mlp
  convolutions: []
  hidden:
  - 4
  head_hidden: []
  recurrent: false
actors:
  count: 1
  envs: 16
  poll_seconds: 0.1
  chunk_length: 32
  chunk_seconds: 2.0
replay:
  capacity: 50000
  warmup_steps: 2500
  samples_per_step: 8.0
  alpha: 0.6
  beta: 0.4
learner:
  device: auto
  batch_size: 128
  threads: null
  mixed_precision: true
  publish_seconds: 0.1
  metrics_seconds: 2.0
evaluation:
  episodes: 1
  confirm_episodes: 0
  max_steps: 27000
  every_steps: 2000
  cpu_share: 0.1
checkpoint:
  every_seconds: 60.0
  replay: false
stop:
  env_steps: 1000000
  updates: 8
  seconds: null
  eval_return: 475.0
