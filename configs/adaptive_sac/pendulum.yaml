env:
  id: Pendulum-v1
algorithm:
  name: adaptive_sac
  learning_rate: 2e-3
network:
  hidden: [64, 64]
replay:
  capacity: 50_000
  samples_per_step: 16
stop:
  env_steps: 1e6
  eval_return: -200
