"""Converts one Pillow image, of any mode and size, to a pixel array of a fixed shape."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from vae.data.image.ranges import BACKGROUND_LEVELS, DEFAULT_RANGES, EIGHT_BIT_FILE, MIN_PEAK_INTENSITY
from vae.data.preprocessing import PixelRange
from vae.data.raw import ItemArray, to_uint8
from vae.errors import InputError

_MIN_CONTRAST = 255 * MIN_PEAK_INTENSITY


@dataclass(frozen=True)
class ImageConverter:
    """A callable that converts a Pillow image to a (C, H, W) array.

    Attributes:
        shape: The output shape.
        ranges: The black and white levels of each value type.
        background: The color that transparent images are composited over.
        fit: `crop` or `pad`, for an image of another aspect ratio.
        outputs_floats: Whether the output is float32 with white at 1, and not uint8.
        allows_out_of_range: Whether values outside their range are kept. Otherwise they raise `InputError`.
    """

    shape: tuple[int, int, int]
    ranges: dict[str, PixelRange]
    background: str
    fit: str
    outputs_floats: bool
    allows_out_of_range: bool

    def __call__(self, image: Image.Image, name: object) -> ItemArray:
        """Convert `image`, which messages refer to as `name`."""
        channels, height, width = self.shape
        image.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes faster at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if get_image_value_type(image) != EIGHT_BIT_FILE:
            image = Image.fromarray(self._normalize_pixels(image, name))
        else:
            image = composite_over_background(image, self.background).convert("RGB" if channels == 3 else "L")
            if self.ranges[EIGHT_BIT_FILE] != DEFAULT_RANGES[EIGHT_BIT_FILE]:
                image = Image.fromarray(to_uint8(self._normalize_pixels(image, name)))
        if image.size != (width, height):
            resize = ImageOps.pad if self.fit == "pad" else ImageOps.fit
            image = resize(image, (width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(image)
        if image.mode != "F":
            pixels = pixels.astype(np.float32) / 255 if self.outputs_floats else pixels
        elif not self.allows_out_of_range:
            pixels = pixels.clip(0, 1) if self.outputs_floats else to_uint8(pixels)
        return np.broadcast_to(pixels if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0), self.shape)

    def _normalize_pixels(self, image: Image.Image, name: object) -> ItemArray:
        values, (black, white) = np.asarray(image, np.float32), self.ranges[get_image_value_type(image)]
        if not np.isfinite(values).all():
            raise InputError(f"the image {name} contains NaN or infinity")
        if not self.allows_out_of_range and not black <= values.min() <= values.max() <= white:
            raise InputError(
                f"the image {name} has values from {values.min():g} to {values.max():g}, "
                f"outside [{black:g}, {white:g}]; set data.range=[BLACK, WHITE]"
            )
        return (values - black) / (white - black)


def get_image_value_type(image: Image.Image) -> str:
    """Return the key of `DEFAULT_RANGES` for the mode of `image`."""
    return {"I": "uint16", "F": "float"}.get(image.mode[0], EIGHT_BIT_FILE)


def compute_max_pixel_value(image: Image.Image) -> float:
    """Return the largest value in any color channel of `image`."""
    return float(np.asarray(image.convert("RGB") if get_image_value_type(image) == EIGHT_BIT_FILE else image).max())


def composite_over_background(image: Image.Image, background: str) -> Image.Image:
    """Composite `image` over the color `background`, if it has transparency."""
    if not image.has_transparency_data:
        return image
    backdrop = Image.new("RGBA", image.size, (*[BACKGROUND_LEVELS[background]] * 3, 255))
    return Image.alpha_composite(backdrop, image.convert("RGBA"))


def is_blank_over_background(image: Image.Image, background: str) -> bool:
    """Return whether the alpha channel of `image` varies, but its composite over `background` is nearly uniform."""
    if np.ptp(np.asarray(image.convert("RGBA").getchannel("A"))) < _MIN_CONTRAST:
        return False
    return all(
        np.ptp(np.asarray(band)) < _MIN_CONTRAST for band in composite_over_background(image, background).split()
    )
