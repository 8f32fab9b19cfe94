seed: 0
env:
  id: tests.levels:Gated
  kwargs:
    level: 7
network:
  hidden:
  - 4
actors:
  envs: 4
  parallel: false
replay:
  warmup_steps: 100
  samples_per_step: 1.0
learner:
  batch_size: 32
  metrics_seconds: 60.0
evaluation:
  episodes: 2
  every_steps: 400
  cpu_share: 1.0
stop:
  env_steps: 1500
  eval_return: 6.0
