# Pong on two cores, with the frames and the network of impala/arcade.
env:
  id: ALE/Pong-v5
  sticky_actions: false
  kwargs: {img_height: 42, img_width: 42}
algorithm:
  name: a3c
  gamma: 0.985
  trace_lambda: 0.85
  learning_rate: [[3e5, 1e-3], [5e5, 5e-4], [1.2e6, 3e-4], [2e6, 1e-4], [3e6, 5e-5]]
  entropy_cost: [[1e6, 0.01], [2e6, 0.005]]
  normalize_advantages: true
  normalize_returns: true
  value_cost: 2
  unroll_length: 16
network:
  convolutions: [[16, 4, 2], [32, 4, 2], [32, 3, 2]]
  torso_kwargs:
    zero_byte: 87  # the brightness of Pong's background
    motion_gain: 3
  hidden: [256]
actors:
  count: 2
  envs: 8
evaluation:
  episodes: 1
  confirm_episodes: 11
stop:
  env_steps: 1e7
  eval_return: 18
