"""Images and plots of data, samples and latents."""
