"""The implementations of `vae.config.networks.NETWORKS`, and the adapter for a custom network."""
