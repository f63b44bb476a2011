"""Latent samplers: densities that are fitted to the latents of a trained model, and replace its prior for sampling."""
