env:
  id: Pendulum-v1
algorithm:
  name: sac
  gamma: 0.98
  learning_rate: 1e-3
  n_step: 3
  target_update_rate: 0.02
  initial_temperature: 0.2
network:
  hidden: [64, 64]
replay:
  capacity: 50_000
  samples_per_step: 32
stop:
  env_steps: 1e6
  eval_return: -200
