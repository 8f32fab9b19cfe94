version: 1
seed: 0
env:
  id: tests.toys:Panel
  kwargs: {}
  wrappers: []
  action_mask: observation
  info_metrics: []
  frame_stack: 1
  sticky_actions: false
  life_loss_terminal: false
algorithm:
  name: r2d2
  gamma: 0.997
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.001
  optimizer_epsilon: 2.5e-06
  max_grad_norm: null
  n_step: 5
  target_every_updates: 50
  double: true
  dueling: true
  noisy: false
  epsilon: 0.4
  epsilon_alpha: 7.0
  epsilon_decay_steps: 10000
  burn_in: 1
  sequence_length: 2
  sequence_stride: 1
  priority_max_share: 0.9
  rescale_values: true
network:
  torso: mlp
  torso_kwargs: {}
  convolutions: []
  hidden:
  - 4
  head_hidden: []
  recurrent: true
  lstm_size: 2
actors:
  count: 1
  envs: 1
  parallel: null
  poll_seconds: 0.1
  chunk_length: 8
  chunk_seconds: 2.0
replay:
  capacity: 1000
  warmup_steps: 20
  samples_per_step: 8.0
  alpha: 0.9
  beta: 0.6
learner:
  device: auto
  batch_size: 4
  threads: null
  mixed_precision: true
  publish_seconds: 0.1
  metrics_seconds: 2.0
evaluation:
  episodes: 20
  confirm_episodes: 0
  max_steps: 27000
  every_steps: 2000
  cpu_share: 0.1
checkpoint:
  every_seconds: 60.0
  replay: true
restart:
  tries: 5
  hung_seconds: 120.0
wandb:
  project: null
  entity: null
stop:
  env_steps: 1000000
  updates: 8
  seconds: null
  eval_return: 475.0
