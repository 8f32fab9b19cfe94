# Pong on two cores: a small network, many small updates, and much weight on the value,
# whose error is what teaches the torso to see.
env:
  id: ALE/Pong-v5
  sticky_actions: false
algorithm:
  name: appo
  gamma: 0.98
  trace_lambda: 0.85
  learning_rate: [[0, 1e-3], [2e6, 2e-4]]
  entropy_cost: [[0, 0.01], [1.5e6, 0.002]]
  normalize_returns: true
  value_cost: 2
  unroll_length: 16
  passes: 2
  minibatches: 4
  target_every_updates: 4
network:
  convolutions: [[16, 4, 4], [32, 4, 3], [32, 3, 1]]
  torso_kwargs:
    zero_byte: 87  # the brightness of Pong's background
  hidden: [256]
actors:
  count: 2
  envs: 16
learner:
  batch_size: 32
evaluation:
  confirm_episodes: 10
stop:
  env_steps: 1e7
  eval_return: 18
