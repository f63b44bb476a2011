"""A network as a user might write it, with keywords that the search has no defaults for."""

import math

from torch import nn


def build(shape, z_dim, width=64, activation="Sigmoid", dropout=0.5, gain=1.0):
    def create_layers(inputs, outputs):
        first = nn.Linear(inputs, width)
        first.weight.data *= gain
        return first, getattr(nn, activation)(), nn.Dropout(dropout), nn.Linear(width, outputs)

    pixel_count = math.prod(shape)
    encoder = nn.Sequential(nn.Flatten(), *create_layers(pixel_count, 2 * z_dim))
    return encoder, nn.Sequential(*create_layers(z_dim, pixel_count), nn.Unflatten(1, shape))
