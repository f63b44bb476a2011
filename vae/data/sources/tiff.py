"""Reads a multi-page TIFF. The description tag of a hyperstack maps its pages to channels, slices and frames."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageMode, ImageSequence, TiffImagePlugin

from vae.data.modality import VOLUME
from vae.data.request import ReadRequest
from vae.data.size_limits import validate_memory_size
from vae.data.sources.stored_array import SINGLE_ARRAY_KEY, NamedArrays, StoredArray, translate_read_errors
from vae.errors import InputError


def is_multipage_tiff(path: Path) -> bool:
    """Return whether `path` is a TIFF file with more than one page."""
    with translate_read_errors(path), suppress(OSError, ValueError), Image.open(path) as image:
        return image.format == "TIFF" and getattr(image, "n_frames", 1) > 1
    return False


def list_tiff_arrays(path: Path, request: ReadRequest) -> NamedArrays:
    """Return the pages of the TIFF file at `path` as one array, arranged as its description tag declares."""
    options, layout = request.options, None
    with Image.open(path) as stack:
        description = str(stack.getexif().get(TiffImagePlugin.IMAGEDESCRIPTION, ""))
        sizes = _parse_axis_sizes(description, len(stack.getbands()))
        values = _read_pages(stack, path)
    trained_shape = request.trained_preprocessing.shape if request.trained_preprocessing else None
    trained_layout = (
        request.trained_preprocessing.reader_options.get("layout") if request.trained_preprocessing else None
    )
    if "nhw" not in (options.layout, trained_layout) and not options.shape and not trained_shape:
        if sizes and (sizes["C"] > 1 or min(sizes["Z"], sizes["T"]) > 1):
            values, layout = _arrange_hyperstack(values, sizes, path, request)
        else:
            values = _restore_saved_shape(values, description)
    return {SINGLE_ARRAY_KEY: StoredArray(path, values.shape, lambda: values, layout)}


def _read_pages(stack: Image.Image, path: Path) -> NDArray[Any]:
    byte_count = 0
    for page in ImageSequence.Iterator(stack):
        mode = ImageMode.getmode("RGB" if page.mode == "P" else page.mode)
        byte_count += page.width * page.height * len(mode.bands) * np.dtype(mode.typestr).itemsize
    validate_memory_size(str(path), byte_count)
    pages = ImageSequence.Iterator(stack)
    return np.stack([np.asarray(page.convert("RGB") if page.mode == "P" else page) for page in pages])


def _parse_axis_sizes(description: str, band_count: int) -> dict[str, int]:
    """Return the page counts along T, Z and C, slowest axis first, from an ImageJ or OME description."""
    if description.startswith("ImageJ="):
        fields = dict(re.findall(r"(?m)^(\w+)=(\d+)\s*$", description))
        return {
            axis: int(fields.get(name, 1)) for axis, name in {"T": "frames", "Z": "slices", "C": "channels"}.items()
        }
    if order := re.search(r"""DimensionOrder=["']XY(ZCT|ZTC|CZT|CTZ|TZC|TCZ)""", description):
        fields = dict(re.findall(r"""\bSize([CZT])=["'](\d+)""", description))
        sizes = {axis: int(fields.get(axis, 1)) for axis in reversed(order[1])}
        return sizes | {"C": max(1, sizes["C"] // band_count)}  # OME counts the bands of an RGB page as channels
    return {}


def _arrange_hyperstack(
    pages: NDArray[Any], sizes: dict[str, int], path: Path, request: ReadRequest
) -> tuple[NDArray[Any], str]:
    """Return the items with their channels first, and their layout."""
    description = f"{path} declares {sizes['C']:,} channels, {sizes['Z']:,} slices and {sizes['T']:,} frames"
    if math.prod(sizes.values()) != len(pages):
        raise InputError(f"{description}, but has {len(pages):,} pages; data.layout=nhw reads each page as an image")
    height, width = pages.shape[1:3]
    axes = "".join(sizes)
    stack = np.einsum(f"{axes}hwb->TZCbhw", pages.reshape(*sizes.values(), height, width, -1))
    modality_name = request.modality_name
    has_slices_and_frames = min(sizes["Z"], sizes["T"]) > 1
    if modality_name == "auto" and has_slices_and_frames:
        raise InputError(
            f"{description}. Set data.kind=volume for a volume per frame, or data.kind=image for its slices"
        )
    images = stack.reshape(sizes["T"] * sizes["Z"], -1, height, width)
    if modality_name != VOLUME.name:
        return images, "nchw"
    volume_count = sizes["T"] if has_slices_and_frames else 1
    return images.reshape(volume_count, -1, *images.shape[1:]).swapaxes(1, 2), "ncdhw"


def _restore_saved_shape(pages: NDArray[Any], description: str) -> NDArray[Any]:
    """Restore the shape in the JSON `description` of the tifffile library, which flattens leading axes into pages."""
    with suppress(ValueError, KeyError, TypeError):
        shape = tuple(json.loads(description)["shape"])
        if shape[1 - pages.ndim :] == pages.shape[1:] and sum(side > 1 for side in shape[: 1 - pages.ndim]) > 1:
            return pages.reshape(shape)
    return pages
