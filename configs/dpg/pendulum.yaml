env:
  id: Pendulum-v1
algorithm:
  name: dpg
  gamma: 0.98
  learning_rate: 1e-3
  target_every_updates: 50
  noise_decay_steps: 5_000
replay:
  capacity: 50_000
  samples_per_step: 16
stop:
  env_steps: 1e6
  eval_return: -200
