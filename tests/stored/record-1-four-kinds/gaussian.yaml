data: twice.npy
trials: 2
epochs: 3
resources: {cpus: 1}
space:
  precision: float32
  batch_size: 16
  hidden: 3
  z_dim: [2, 3]
