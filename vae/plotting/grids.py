"""Image grids. Tiles are arrays (N, 1 or 3, H, W) with values in [0, 1], one image per item."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from vae.data.modality import Modality, Shape
from vae.data.raw import to_uint8
from vae.data.schema import DataSchema
from vae.plotting.tiles import render_item_tiles, render_tiles

_GAP = 2  # pixels between tiles
_GAP_GRAY = 64


def render_grid(tiles: ArrayLike, columns: int | None = None) -> Image.Image:
    """Arrange float `tiles` in one image, with `columns` tiles per row. By default it is about square."""
    return arrange_grid(quantize_tiles(tiles), columns)


def render_pair_tiles(originals: ArrayLike, reconstructions: ArrayLike, schema: DataSchema) -> NDArray[Any]:
    """Return one tile per item, with the original on the left and its reconstruction on the right."""
    return np.concatenate([render_item_tiles(originals, schema), render_item_tiles(reconstructions, schema)], axis=3)


def crop_grid(grid: Image.Image, modality: Modality, shape: Shape, side: int, has_pairs: bool) -> Image.Image:
    """Crop `grid` to its top-left `side` by `side` items. If `has_pairs`, each tile counts as two items."""
    height, width = render_tiles(np.zeros((1, *shape), np.float32), modality).shape[2:]
    column_count, tile_width = (side // 2, 2 * width) if has_pairs else (side, width)
    right, bottom = column_count * (tile_width + _GAP) - _GAP, side * (height + _GAP) - _GAP
    return grid.crop((0, 0, min(right, grid.width), min(bottom, grid.height)))


def quantize_tiles(tiles: ArrayLike) -> NDArray[Any]:
    """Convert float `tiles` (N, C, H, W) to uint8 pixels (N, H, W, C)."""
    return np.moveaxis(to_uint8(np.asarray(tiles)), 1, 3)


def _to_image(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def arrange_grid(pixels: NDArray[Any], columns: int | None) -> Image.Image:
    """Arrange uint8 `pixels` (N, H, W, C) in one image, like `render_grid`."""
    count, height, width, channels = pixels.shape
    column_count = columns or min(count, math.ceil(math.sqrt(count * height / width)))
    row_count = math.ceil(count / column_count)
    cells = np.full((row_count * column_count, height + _GAP, width + _GAP, channels), _GAP_GRAY, np.uint8)
    cells[:count, :height, :width] = pixels
    by_row = cells.reshape(row_count, column_count, height + _GAP, width + _GAP, channels).swapaxes(1, 2)
    return _to_image(by_row.reshape(row_count * (height + _GAP), -1, channels)[:-_GAP, :-_GAP])


def write_tiles(chunks: Iterable[ArrayLike], paths: Iterable[Path]) -> None:
    """Write each tile in `chunks` to the corresponding path, with the suffix .png."""
    for pixels, path in zip((tile for chunk in chunks for tile in quantize_tiles(chunk)), paths, strict=True):
        _to_image(pixels).save(path.with_suffix(".png"), compress_level=1)
