import math

from torch import nn


def build(shape, z_dim, width=256, dropout=0.0):
    pixels = math.prod(shape)
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(pixels, width), nn.BatchNorm1d(width), nn.Dropout(dropout), nn.Linear(width, 2 * z_dim)
    )
    decoder = nn.Sequential(nn.Linear(z_dim, width), nn.GELU(), nn.Linear(width, pixels), nn.Unflatten(1, shape))
    return encoder, decoder
