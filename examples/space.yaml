algorithm.learning_rate: {low: 1e-5, high: 1e-2, log: true}
algorithm.gamma: {low: 0.9, high: 0.999}
network.hidden: [[32], [64, 64]]
