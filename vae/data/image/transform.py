"""The `FeatureTransform` of pixel data."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, override

import numpy as np

from vae.data.image.ranges import MIN_PEAK_INTENSITY
from vae.data.modality import IMAGE, Shape
from vae.data.options import DataOptions
from vae.data.schema import DataSchema
from vae.data.sparse import Items
from vae.data.transform import FeatureTransform
from vae.errors import InputError


class PixelTransform(FeatureTransform):
    """Intensities that a model sees in [0, 1]. Nothing is fitted, since the reader maps black and white."""

    name, is_normalized = "pixels", True
    dtype_scales: ClassVar[Mapping[str, int]] = {"uint8": 255, "float32": 1}

    dtype: Literal["uint8", "float32"] = "uint8"
    """The dtype that the training items are stored in."""

    @classmethod
    def create(cls, is_eight_bit: bool) -> "PixelTransform":
        """Return the transform of uint8 pixels if `is_eight_bit`, and otherwise that of float32 pixels."""
        return cls(dtype="uint8" if is_eight_bit else "float32")

    @property
    @override
    def is_eight_bit(self) -> bool:
        return self.dtype == "uint8"

    @override
    def describe_values(self) -> str:
        return "8-bit" if self.is_eight_bit else "floats"

    @override
    def validate_training_items(self, train: Items, options: DataOptions) -> None:
        if options.range == "auto" and (peak := np.max(train) / self.dtype_scales[self.dtype]) < MIN_PEAK_INTENSITY:
            raise InputError(
                f"{options.source} is nearly black: its brightest pixel is {peak:.2%} of white. "
                "Set data.range, to [0, 1] for masks or [0, 4095] for 12-bit data, or check data.background"
            )

    @override
    def get_option_overrides(self, shape: Shape) -> dict[str, Any]:
        return {"channels": shape[0], "size": shape[1:]}

    @override
    def to_stored(self) -> None:
        """Return None: the only field is stored under the separate key `eight_bit`."""

    @override
    def to_digest_bytes(self) -> bytes:
        return b""


def create_image_schema(shape: Shape, is_eight_bit: bool = True) -> DataSchema:
    """Create the schema of images whose source is unknown.

    Args:
        shape: (C, H, W).
        is_eight_bit: Whether the pixels have 256 levels.

    Returns:
        A schema with a `PixelTransform` and default preprocessing.
    """
    return DataSchema(IMAGE, shape, PixelTransform.create(is_eight_bit))
