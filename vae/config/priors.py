"""The registry of built-in priors. Each entry names a `Prior` subclass, which is imported on demand."""

PRIORS = {
    "normal": "vae.model.priors.normal:StandardNormalPrior",
    "mixture": "vae.model.priors.mixture:GaussianMixturePrior",
}
