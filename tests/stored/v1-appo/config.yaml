version: 1
seed: 0
env:
  id: Pendulum-v1
  kwargs: {}
  frame_stack: 1
  sticky_actions: false
  life_loss_terminal: false
algorithm:
  name: appo
  gamma: 0.9
  clip_rewards: false
  optimizer: adam
  learning_rate: 0.001
  optimizer_epsilon: 2.5e-06
  max_grad_norm: 1.0
  unroll_length: 32
  trace_lambda: 0.95
  value_cost: 0.5
  entropy_cost: 0.0
  normalize_observations: true
  normalize_returns: true
  normalize_advantages: true
  max_policy_lag: 400
  clip: 0.2
  kl_cost: 0.0
  passes: 4
  minibatches: 2
  target_every_updates: 8
network:
  torso: mlp
  convolutions: []
  hidden: []
  head_hidden:
  - 4
  recurrent: true
  lstm_size: 4
actors:
  count: 1
  envs: 16
  poll_seconds: 0.02
  chunk_length: 32
  chunk_seconds: 2.0
replay:
  capacity: 512
learner:
  device: auto
  batch_size: 16
  threads: null
  mixed_precision: true
  publish_seconds: 0.02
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
  env_steps: 3000000
  updates: 8
  seconds: null
  eval_return: -250.0
