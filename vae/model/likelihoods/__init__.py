"""The implementations of `vae.config.likelihoods.LIKELIHOODS`."""
