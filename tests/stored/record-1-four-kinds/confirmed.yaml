data: digits.npz
confirm: {top: 2, seeds: 2}
trials: 2
epochs: 3
resources: {cpus: 1}
space:
  precision: float32
  batch_size: 16
  optimizer: adam
  hidden: 3
  z_dim: [2, 3]
