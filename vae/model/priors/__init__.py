"""The implementations of `vae.config.priors.PRIORS`."""
