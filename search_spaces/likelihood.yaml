# yaml-language-server: $schema=spec.schema.json
# Reaches a low test NLL on binarized MNIST in about four minutes. Downloads 11 MB the first time.
# Papers report the NLL with 5,000 importance samples. For that, rerun the finished sweep with test_draws=5000.
data: mnist
objective: nll
trials: 2
epochs: 90
asha: {grace_epochs: 30}
space:
  network: resmlp
  prior: mixture
  binarise: true
  z_dim: 32
  hidden: 192
  depth: 5
  weight_decay: 0.05
  lr: [6e-3, 1e-2]
