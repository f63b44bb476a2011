trials: 2
epochs: 3
space:
  beta: {low: 0.5, high: 2, log: true}
  z_dim: 2
  hidden: 4
  batch_size: 50
