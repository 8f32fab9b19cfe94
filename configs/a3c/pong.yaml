# Pong on two cores, with the network and the weight on the value that appo/pong has.
env:
  id: ALE/Pong-v5
  sticky_actions: false
algorithm:
  name: a3c
  gamma: 0.98
  trace_lambda: 0.85
  learning_rate: [[0, 1e-3], [3e5, 1e-3], [5e5, 4e-4], [3e6, 1e-4]]
  entropy_cost: [[0, 0.01], [1.5e6, 0.002]]
  normalize_advantages: true
  normalize_returns: true
  value_cost: 2
  unroll_length: 16
network:
  convolutions: [[16, 4, 4], [32, 4, 3], [32, 3, 1]]
  torso_kwargs:
    zero_byte: 87  # the brightness of Pong's background
  hidden: [256]
actors:
  count: 2
  envs: 8
evaluation:
  confirm_episodes: 10
stop:
  env_steps: 1e7
  eval_return: 18
