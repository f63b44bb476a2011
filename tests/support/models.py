"""A factory for untrained image models."""

from vae import Settings, Vae
from vae.config.defaults import create_defaults, resolve_settings
from vae.config.statistics import DatasetStatistics
from vae.data.image.transform import create_image_schema
from vae.model.autoencoder import Autoencoder


def create_model(settings: Settings, shape, is_eight_bit=True, **kwargs):
    """Return an untrained `Vae` for images of `shape`. `kwargs` are passed to `Autoencoder`."""
    defaults = create_defaults(DatasetStatistics("image", shape, "pixels", train_count=1000))
    schema = create_image_schema(shape, is_eight_bit)
    return Vae(Autoencoder(resolve_settings(settings, defaults, train_count=1000), schema, **kwargs), schema)
