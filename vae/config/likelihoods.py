"""The registry of built-in likelihoods. Each entry names a `Likelihood` subclass, which is imported on demand."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class LikelihoodEntry:
    """The registry entry of a built-in likelihood."""

    classes: Mapping[str, str]
    """The `module:class` of the implementation, by the name of each supported feature transform."""
    is_binary: bool = False
    """Whether it models only the values 0 and 1. On other values it is a valid loss, but not a likelihood."""


LIKELIHOODS = {
    "bernoulli": LikelihoodEntry({"pixels": "vae.model.likelihoods.bernoulli:BernoulliLikelihood"}, is_binary=True),
    "gaussian": LikelihoodEntry(
        {
            "pixels": "vae.model.likelihoods.gaussian:GaussianLikelihood",
            "measurements": "vae.model.likelihoods.standardized_gaussian:StandardizedGaussianLikelihood",
        }
    ),
    "logistic": LikelihoodEntry({"pixels": "vae.model.likelihoods.logistic:LogisticLikelihood"}),
    "columns": LikelihoodEntry({"cells": "vae.model.likelihoods.tabular:TabularLikelihood"}),
    "negative_binomial": LikelihoodEntry(
        {"counts": "vae.model.likelihoods.negative_binomial:NegativeBinomialLikelihood"}
    ),
}
