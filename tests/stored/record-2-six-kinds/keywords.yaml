data: images.npy
trials: 2
epochs: 2
resources: {cpus: 1, concurrency: 1}
space:
  precision: float32
  batch_size: 16
  network: my_nets:build
  optimizer: adam
  z_dim: 2
  width: [3, 4]
  prior: tanh
  decoder_output: 0.5
