"""`shapes`: a procedural dataset with known factors, after dSprites (Matthey et al. 2017)."""

import math
from itertools import product
from pathlib import Path
from typing import override

import numpy as np
from numpy.typing import NDArray

from vae.data.raw import Factors, RawArray, SplitName, to_uint8
from vae.data.request import ReadRequest
from vae.data.sources.base import Source, SourceContent

_IMAGE_SIZE, _POSITION_COUNT = 32, 16
_SHAPE_NAMES = ("square", "ellipse", "triangle")
_RADII = np.linspace(3.5, 7, 6)  # pixels
_ANGLES = np.linspace(0, math.pi / 2, 10, endpoint=False)  # a square repeats after 90 degrees
_FACTOR_NAMES = ["form", "size", "angle", "y", "x"]
_SUPERSAMPLING_FACTOR = 8


class ShapesSource(Source):
    """One image for each combination of the factors. A fixed shuffle holds out 10% for validation and 10% for test."""

    @override
    def list_files(self) -> list[Path]:
        return [Path(__file__)]

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        sprites = np.stack([_render_sprite(*parameters) for parameters in product(_SHAPE_NAMES, _RADII, _ANGLES)])
        margin = _POSITION_COUNT - 1
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(sprites, [(0, 0), (margin, margin), (margin, margin)]), (_IMAGE_SIZE, _IMAGE_SIZE), axis=(1, 2)
        )
        images = windows[:, ::-1, ::-1].reshape(-1, _IMAGE_SIZE, _IMAGE_SIZE)
        factor_sizes = [len(_SHAPE_NAMES), len(_RADII), len(_ANGLES), _POSITION_COUNT, _POSITION_COUNT]
        factors = np.indices(factor_sizes).reshape(len(factor_sizes), -1).T
        order, holdout_count = np.random.RandomState(0).permutation(len(images)), len(images) // 10
        splits: dict[SplitName, NDArray[np.int64]] = {
            "train": order[2 * holdout_count :],
            "validation": order[:holdout_count],
            "test": order[holdout_count : 2 * holdout_count],
        }
        arrays = {
            split: RawArray(
                "shapes",
                images[indices],
                np.array(_SHAPE_NAMES)[factors[indices, 0]],
                Factors(_FACTOR_NAMES, factors[indices]),
            )
            for split, indices in splits.items()
        }
        return SourceContent(arrays, request, is_shuffled=True)


def _render_sprite(shape_name: str, radius: float, angle: float) -> NDArray[np.uint8]:
    """Render one antialiased shape: the intensity of a pixel is the fraction of it that the shape covers."""
    side = _IMAGE_SIZE - _POSITION_COUNT + 1
    coordinates = ((np.arange(side * _SUPERSAMPLING_FACTOR) + 0.5) / _SUPERSAMPLING_FACTOR - side / 2) / radius
    points = (coordinates + 1j * coordinates[:, None]) * np.exp(1j * angle)
    if shape_name == "ellipse":
        is_inside = np.hypot(points.real, 2 * points.imag) < 1
    else:
        corner_count = 4 if shape_name == "square" else 3
        normals = np.exp(2j * math.pi * np.arange(corner_count) / corner_count)
        is_inside = (points[..., None] * normals).real.max(2) < math.cos(math.pi / corner_count)
    return to_uint8(is_inside.reshape(side, _SUPERSAMPLING_FACTOR, side, _SUPERSAMPLING_FACTOR).mean((1, 3)))
