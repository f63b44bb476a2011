"""Array layouts, such as nchw and nhwc: inferring which axis holds the channels."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.modality import Modality, Shape
from vae.data.options import DataOptions
from vae.data.sparse import Items
from vae.errors import InputError


def get_layouts(modality: Modality) -> tuple[str, str, str]:
    """Return the no-channel, channels-first and channels-last layouts of `modality`, such as nhw, nchw and nhwc."""
    spatial_axes = "".join(modality.axes[1:]).lower()
    return f"n{spatial_axes}", f"nc{spatial_axes}", f"n{spatial_axes}c"


def to_channels_first(values: Items, layout: str) -> NDArray[Any]:
    """Return `values` as a dense array with the channels on axis 1, adding that axis if `layout` has none."""
    dense = np.asarray(values)
    return np.moveaxis(dense, layout.index("c"), 1) if "c" in layout else dense[:, None]


def infer_layout(
    name: str,
    shape: Shape,
    modality: Modality,
    options: DataOptions,
    channel_counts: Container[int] = (),
    hint: str = "",
) -> str:
    """Infer the order of an array's axes.

    Args:
        name: The array's name, for messages.
        shape: The array's shape, including the item axis.
        modality: The modality of its items.
        options: The data options. `layout` is used if it is set.
        channel_counts: The sizes that identify an axis as the channel axis.
        hint: A suffix for the error if no axis has one of those sizes.

    Returns:
        One of `get_layouts(modality)`.

    Raises:
        InputError: If no layout matches `shape`, or several do.
    """
    layouts = no_channels, channels_first, channels_last = get_layouts(modality)
    if len(shape) not in (len(no_channels), len(channels_first)):
        expected = " or ".join(f"({', '.join(layout.upper())})" for layout in (no_channels, channels_first))
        raise InputError(
            f"{name} has shape {shape}, but {modality.plural} must be {expected}; set data.shape to reshape flat rows"
        )
    if options.layout != "auto":
        if options.layout not in layouts or len(options.layout) != len(shape):
            raise InputError(f"{name} has shape {shape}, which does not match data.layout={options.layout}")
        return options.layout
    if len(shape) == len(no_channels):
        return no_channels
    sizes = {channels_first: (shape[1], shape[2:]), channels_last: (shape[-1], shape[1:-1])}
    standard_layouts = [layout for layout, (channel_count, _) in sizes.items() if channel_count in channel_counts]
    candidates = standard_layouts or [
        layout for layout, (channel_count, spatial_shape) in sizes.items() if 2 * channel_count <= min(spatial_shape)
    ]
    if len(candidates) != 1:
        raise InputError(
            f"{name} has shape {shape}, so its channel axis is ambiguous; "
            f"set data.layout to {channels_last} or {channels_first}{'' if standard_layouts else hint}"
        )
    return candidates[0]


def resolve_matching_layout(
    name: str, shape: Shape, modality: Modality, expected_shape: Shape, preferred_layout: str | None
) -> str:
    """Return the layout under which the items of an array of this `shape` have a model's `expected_shape`.

    Raises:
        InputError: If there is no such layout.
    """
    layouts = sorted(get_layouts(modality), key=lambda layout: layout != preferred_layout)
    placeholder = np.broadcast_to(0, shape)
    for layout in layouts:
        if len(layout) == len(shape) and to_channels_first(placeholder, layout).shape[1:] == expected_shape:
            return layout
    raise InputError(
        f"{name} has shape {shape}, but the model expects {modality.plural} of shape (N, {str(expected_shape)[1:]}"
    )
