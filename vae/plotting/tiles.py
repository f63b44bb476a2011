"""Rendering of an item of any modality as a tile: a small image with values in [0, 1], for use in a grid."""

import math

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from vae.data.modality import Modality
from vae.data.schema import DataSchema
from vae.data.transform import Rows

_MAX_CHANNELS = 6
_LINE_PLOT_SIZE, _SUPERSAMPLING = (128, 48), 2
_CHANNEL_COLORS = ("#2563b0", "#e07b1a", "#3c9d77", "#c23b3b", "#7d56b3", "#6b7280")
_MAX_BARS, _BAR_CHART_SIZE = 64, (64, 16)


def render_item_tiles(items: ArrayLike, schema: DataSchema) -> Rows:
    """Scale `items` to [0, 1] for display, and render them as tiles (N, 1 or 3, H, W)."""
    return render_tiles(schema.transform.scale_for_display(np.asarray(items, np.float32)), schema.modality)


def render_tiles(values: Rows, modality: Modality) -> Rows:
    """Render items whose `values` are in [0, 1]. The number of spatial axes selects the renderer."""
    render = (_render_vectors, _render_signals, _render_images, _render_volumes)[modality.spatial_axis_count]
    return np.asarray(render(values))


def _render_images(images: Rows) -> Rows:
    """Return grayscale and RGB images unchanged. Otherwise show the first channels side by side."""
    if images.shape[1] in (1, 3):
        return images
    return _concatenate_horizontally(list(images.swapaxes(0, 1)[:_MAX_CHANNELS, :, None]))


def _render_volumes(volumes: Rows) -> Rows:
    """Show the central slice along each of the three spatial axes."""
    slices = [volumes.take(volumes.shape[axis] // 2, axis) for axis in (2, 3, 4)]
    return _concatenate_horizontally(list(map(_render_images, slices)))


def _render_signals(signals: Rows) -> Rows:
    """Draw a line plot of each signal (C, L), with one color per channel."""
    width, height = (size * _SUPERSAMPLING for size in _LINE_PLOT_SIZE)
    x_coordinates, tiles = np.linspace(0, width - 1, signals.shape[2]), []
    for signal in signals:
        tile = Image.new("RGB", (width, height), "white")
        for channel, color in zip(signal, _CHANNEL_COLORS, strict=False):
            points = np.column_stack([x_coordinates, (1 - np.nan_to_num(channel)) * (height - 5) + 2])
            ImageDraw.Draw(tile).line(points.ravel().tolist(), color, _SUPERSAMPLING)
        tiles.append(np.asarray(tile.reduce(_SUPERSAMPLING)))
    return np.moveaxis(np.array(tiles, np.float32) / 255, 3, 1)


def _render_vectors(rows: Rows) -> Rows:
    """Draw a bar chart of each row. A long row is subsampled to at most `_MAX_BARS` values."""
    width, height = _BAR_CHART_SIZE
    values = rows[:, :: math.ceil(rows.shape[1] / _MAX_BARS)]
    bar_heights = values[:, np.arange(width) * values.shape[1] // width] * height
    coverage = (bar_heights[:, None, None] - np.arange(height)[::-1, None]).clip(0, 1)
    return np.asarray(1 - coverage * np.array([0.85, 0.61, 0.31])[:, None, None], np.float32)


def _concatenate_horizontally(panels: list[Rows]) -> Rows:
    """Pad `panels` (N, C, H, W) to the same height, and join them with a gray one-pixel separator."""
    height = max(panel.shape[2] for panel in panels)
    padded = [
        np.pad(panel, [(0, 0), (0, 0), (0, height - panel.shape[2]), (0, 1)], constant_values=0.25) for panel in panels
    ]
    return np.concatenate(padded, axis=3)[..., :-1]
