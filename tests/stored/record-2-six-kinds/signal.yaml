data: {source: signal.npy, kind: signal, test_share: 0.1}
trials: 1
epochs: 2
resources: {cpus: 1, concurrency: 1}
space:
  precision: float32
  batch_size: 16
  optimizer: adam
  hidden: 8
  depth: 1
  z_dim: 2
  lr: {low: 0.003, high: 0.01}
