version: 1
seed: 0
env:
  id: tests.stored.own_code:Static
  kwargs:
    shape:
    - 64
    - 64
    - 3
    dtype: uint8
  wrappers: []
  action_mask: none
  info_metrics: []
  frame_stack: 1
  sticky_actions: false
  life_loss_terminal: false
algorithm:
  name: appo
  gamma: 0.99
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.0005
  optimizer_epsilon: 2.5e-06
  max_grad_norm: 1.0
  unroll_length: 4
  trace_lambda: 0.95
  value_cost: 0.5
  entropy_cost: 0.01
  normalize_observations: false
  normalize_returns: false
  normalize_advantages: true
  max_policy_lag: 400
  clip: 0.2
  kl_cost: 0.0
  passes: 2
  minibatches: 1
  target_every_updates: 2
network:
  torso: nature
  torso_kwargs: {}
  convolutions:
  - - 32
    - 8
    - 4
  - - 64
    - 4
    - 2
  - - 64
    - 3
    - 1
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
  poll_seconds: 0.02
  chunk_length: 4
  chunk_seconds: 2.0
replay:
  count: 1
  capacity: 8
learner:
  device: auto
  batch_size: 2
  threads: null
  mixed_precision: true
  publish_seconds: 0.02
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
