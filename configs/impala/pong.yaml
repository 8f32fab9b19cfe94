# Pong on two cores: a small network, and many small updates.
env:
  id: ALE/Pong-v5
algorithm:
  name: impala
  gamma: 0.98
  trace_lambda: 0.9
  learning_rate: [[0, 1e-3], [3e6, 2e-4]]
  normalize_advantages: true
  unroll_length: 16
network:
  convolutions: [[16, 4, 4], [32, 4, 3], [32, 3, 1]]
  hidden: [256]
actors:
  count: 2
  envs: 8
learner:
  batch_size: 8
evaluation:
  confirm_episodes: 10
stop:
  env_steps: 1e7
  eval_return: 18
