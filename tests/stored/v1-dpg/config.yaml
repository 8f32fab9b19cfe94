version: 1
seed: 0
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  action_mask: none
  info_metrics: []
  frame_stack: 1
  sticky_actions: false
  life_loss_terminal: false
algorithm:
  name: dpg
  gamma: 0.99
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.02
  optimizer_epsilon: 2.5e-06
  max_grad_norm: null
  n_step: 3
  target_every_updates: 100
  critics: 2
  first_noise: 0.4
  last_noise: 0.05
  noise_decay_steps: 10000
network:
  torso: mlp
  torso_kwargs: {}
  convolutions: []
  motion_gain: null
  subtract_background: false
  cosines: null
  hidden:
  - 6
  head_hidden: []
  recurrent: false
actors:
  count: 1
  envs: 2
  parallel: null
  poll_seconds: 0.1
  chunk_length: 8
  chunk_seconds: 2.0
replay:
  count: 1
  capacity: 500
  warmup_steps: 20
  samples_per_step: 1.0
  alpha: 0.6
  beta: 0.4
learner:
  device: auto
  batch_size: 4
  threads: null
  loaders: 1
  mixed_precision: true
  publish_seconds: 0.1
  metrics_seconds: 2.0
evaluation:
  episodes: 2
  confirm_episodes: 0
  max_steps: 20
  every_steps: 10
  cpu_share: 0.1
checkpoint:
  every_seconds: 60.0
  replay: false
restart:
  tries: 5
  hung_seconds: 120.0
wandb:
  project: null
  entity: null
stop:
  env_steps: null
  updates: 8
  seconds: null
  eval_return: null
