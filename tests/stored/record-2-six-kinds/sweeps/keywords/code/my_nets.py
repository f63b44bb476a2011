import math

from torch import nn


def build(shape, z_dim, width=8, prior="relu", decoder_output=0.0):
    """`prior` and `decoder_output` are this function's own keywords: an activation and a dropout rate."""
    pixels, activation = math.prod(shape), {"relu": nn.ReLU, "tanh": nn.Tanh}[prior]
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(pixels, width), activation(), nn.Linear(width, 2 * z_dim))
    decoder = nn.Sequential(
        nn.Linear(z_dim, width), nn.Dropout(decoder_output), nn.Linear(width, pixels), nn.Unflatten(1, shape)
    )
    return encoder, decoder
