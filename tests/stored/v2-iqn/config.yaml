version: 2
seed: 0
env:
  id: tests.stored.own_code:Static
  kwargs:
    shape:
    - 3
    dtype: float32
  wrappers: []
  action_mask: none
  info_metrics: []
  layout: null
  frame_stack: 1
  sticky_actions: false
  life_loss_terminal: false
  agents: []
  other_agents: random
  agent_ids: false
algorithm:
  name: iqn
  gamma: 0.99
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.01
  optimizer_epsilon: 2.5e-06
  weight_decay: 0.0
  max_grad_norm: null
  normalize_observations: false
  n_step: 3
  reward_scale: 1.0
  target_every_updates: 250
  target_update_rate: 1.0
  double: true
  dueling: true
  noisy: false
  epsilon: 0.4
  epsilon_alpha: 7.0
  epsilon_decay_steps: 10000
  repeat_random_actions: false
  rescale_values: false
  quantiles: 8
  target_quantiles: 8
  acting_quantiles: 32
network:
  torso: mlp
  torso_kwargs: {}
  convolutions: []
  padding: false
  motion_gain: null
  subtract_background: false
  cosines: null
  hidden:
  - 8
  head_hidden: []
  recurrent: false
actors:
  count: 1
  envs: 2
  device: cpu
  parallel: null
  envs_per_process: null
  poll_seconds: 0.1
  chunk_length: 32
  chunk_seconds: 2.0
replay:
  count: 1
  capacity: 1000
  warmup_steps: 100
  samples_per_step: 8.0
  alpha: 0.6
  beta: 0.4
  recent_steps: null
learner:
  device: auto
  batch_size: 16
  threads: null
  loaders: 1
  batches_per_request: null
  capture: null
  mixed_precision: true
  publish_seconds: 0.1
  metrics_seconds: 2.0
curriculum:
  stages: []
evaluation:
  episodes: 2
  confirm_episodes: 0
  max_steps: 27000
  every_steps: 2000
  cpu_share: 0.1
  final_seconds: null
  env:
    kwargs: {}
    wrappers: null
  metric: return
  minimize: false
self_play:
  enabled: false
  current: 0.5
  pool: 0.4
  fixed: 0.1
  opponents:
  - random
  evaluation_opponents: []
  teams: []
  pool_size: 16
  every_steps: 20000
  opening_moves: 1
checkpoint:
  every_seconds: 60.0
  replay: false
  keep_every_steps: null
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
  eval_score: null
