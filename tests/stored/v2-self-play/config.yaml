version: 2
seed: 0
env:
  id: tests.games:Nim
  kwargs:
    stones: 7
  wrappers: []
  action_mask: info
  info_metrics: []
  layout: null
  frame_stack: 1
  sticky_actions: false
  life_loss_terminal: false
  agents: []
  other_agents: random
  agent_ids: false
algorithm:
  name: impala
  gamma: 0.99
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.01
  optimizer_epsilon: 2.5e-06
  weight_decay: 0.0
  max_grad_norm: 1.0
  normalize_observations: false
  unroll_length: 8
  trace_lambda: 1.0
  value_cost: 0.5
  entropy_cost: 0.01
  normalize_returns: false
  normalize_advantages: false
  separate_value_network: false
  max_policy_lag: 100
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
  envs: 16
  device: cpu
  parallel: null
  envs_per_process: null
  poll_seconds: 0.02
  chunk_length: 8
  chunk_seconds: 2.0
replay:
  count: 1
  capacity: 128
learner:
  device: auto
  batch_size: 16
  threads: null
  batches_per_request: null
  capture: null
  mixed_precision: true
  publish_seconds: 0.02
  metrics_seconds: 60.0
curriculum:
  stages: []
evaluation:
  episodes: 10
  confirm_episodes: 0
  max_steps: 27000
  every_steps: 3000
  cpu_share: 0.1
  final_seconds: null
  env:
    kwargs: {}
    wrappers: null
  metric: return
  minimize: false
self_play:
  enabled: true
  current: 0.5
  pool: 0.4
  fixed: 0.1
  opponents:
  - random
  evaluation_opponents: []
  teams: []
  pool_size: 3
  every_steps: 3000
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
  env_steps: 8000
  updates: null
  seconds: null
  eval_return: null
  eval_score: null
