"""Construction of a likelihood from its registry entry."""

from pkgutil import resolve_name

from vae.config.likelihoods import LIKELIHOODS
from vae.data.schema import DataSchema
from vae.model.likelihoods.base import Likelihood


def create_likelihood(name: str, schema: DataSchema) -> Likelihood:
    """Return an untrained instance of the likelihood `name` for the items of `schema`."""
    likelihood_class = resolve_name(LIKELIHOODS[name].classes[schema.transform.name])
    likelihood: Likelihood = likelihood_class(schema.shape, schema.transform)
    return likelihood
