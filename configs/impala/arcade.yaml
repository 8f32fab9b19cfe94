# Pong on two cores, from 42x42 frames. The value's error is what teaches the torso to see.
env:
  id: ALE/Pong-v5
  sticky_actions: false
  kwargs: {img_height: 42, img_width: 42}
algorithm:
  name: impala
  gamma: 0.98
  trace_lambda: 0.85
  # At 3e-4 the return hovers near 14.
  learning_rate: [[3e5, 1e-3], [5e5, 5e-4], [2e6, 3.3e-4], [2.1e6, 1e-4], [3e6, 3e-5]]
  entropy_cost: [[0, 0.01], [1.5e6, 0.003]]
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
  envs: 16
learner:
  batch_size: 8
  threads: 1
evaluation:
  episodes: 1
  confirm_episodes: 11
stop:
  env_steps: 1e7
  eval_return: 18
