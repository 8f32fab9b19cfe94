# Needs the minigrid extra. The agent sees only what lies ahead, so it gets an LSTM.
env:
  id: MiniGrid-DoorKey-5x5-v0
algorithm:
  name: impala
  gamma: 0.95
  learning_rate: 1e-3
  unroll_length: 16
  entropy_cost: 0.003
network:
  hidden: [128]
  recurrent: true
  lstm_size: 64
stop:
  env_steps: 3e6
  eval_return: 0.9
