"""The implementations of `vae.config.losses.LOSSES`, and the adapter for a custom loss."""
