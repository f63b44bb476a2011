data: images.npy
trials: 6
epochs: 2
asha: false
resources: {cpus: 1, concurrency: 1}
space:
  precision: float32
  batch_size: 16
  optimizer: adam
  hidden: 2
  depth: 1
  z_dim: 2
  lr: {low: 0.001, high: 0.1, log: true}
