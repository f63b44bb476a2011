data: digits.npz
objective: samples
trials: 2
epochs: 3
resources: {cpus: 1}
space:
  precision: float32
  batch_size: 16
  network: my_nets:build
  z_dim: 2
  width: [3, 5]
  dropout: 0.1
