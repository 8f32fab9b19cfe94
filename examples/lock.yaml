env:
  id: lock:Lock
  kwargs: {digits: 12}
algorithm:
  name: appo
  learning_rate: 3e-3
network:
  hidden: [64]
actors:
  envs: 32
curriculum:
  stages:
    - {env_steps: 0, kwargs: {digits: 2}}
    - {env_steps: 4_000, kwargs: {digits: 4}}
    - {env_steps: 8_000, kwargs: {digits: 6}}
    - {env_steps: 12_000, kwargs: {digits: 8}}
    - {env_steps: 16_000, kwargs: {digits: 10}}
    - {env_steps: 20_000, kwargs: {digits: 12}}
evaluation:
  episodes: 1  # nothing in it is random
  metric: info.opened
stop:
  env_steps: 30_000
