env:
  id: CartPole-v1
algorithm:
  name: appo
  learning_rate: [[0, 1e-3], [5e5, 2e-4]]
  normalize_returns: true
  target_every_updates: 8  # about the policy lag
  normalize_advantages: false  # once no pole falls, that would only amplify noise
network:
  hidden: [64, 64]
actors:
  envs: 32
stop:
  env_steps: 3e6
  eval_return: 475
