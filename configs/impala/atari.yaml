# After the Atari settings of Espeholt et al. (2018), for many actors and a GPU, but with the
# Nature network and Adam. Pick the game with --set env.id=ALE/Seaquest-v5.
env:
  id: ALE/Breakout-v5
  sticky_actions: false
  life_loss_terminal: true
algorithm:
  name: impala
  learning_rate: [[0, 6e-4], [5e7, 0]]
learner:
  batch_size: 32
  metrics_seconds: 10
checkpoint:
  every_seconds: 600
stop:
  env_steps: 5e7
