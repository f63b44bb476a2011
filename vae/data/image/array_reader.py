"""Reads arrays as images: as pixels if their values have a standard range, and otherwise as measurements."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vae.data.continuous.reader import read_grids, read_with_layout
from vae.data.image.ranges import BACKGROUND_LEVELS, CHANNEL_COUNTS, get_value_type
from vae.data.image.scale_inference import NotPixelDataError, PixelScale, infer_pixel_scales
from vae.data.image.transform import PixelTransform
from vae.data.layouts import infer_layout, to_channels_first
from vae.data.modality import IMAGE, Modality, Shape
from vae.data.preprocessing import PixelRange, PreprocessingConfig
from vae.data.raw import ItemArray, RawArray, RawArrays, RawDataset, RawSplit, SplitName, to_uint8
from vae.data.request import ReadRequest
from vae.errors import InputError

_MIN_SIGNAL_ASPECT_RATIO = 4
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow


def read_images(arrays: RawArrays, modality: Modality, request: ReadRequest) -> RawDataset:
    """Read `arrays` that hold one image for each item. See `Modality.reader`."""
    first_array, options, schema = next(iter(arrays.values())), request.options, request.schema
    if schema and not isinstance(schema.transform, PixelTransform):
        return read_grids(arrays, modality, request)
    name, shape, reason = first_array.name, first_array.values.shape, ""
    if options.layout == "auto" and len(shape) == 3:
        _validate_item_axis(name, shape)
    layout = infer_layout(name, shape, modality, options, CHANNEL_COUNTS, "; for volumes, set data.kind=volume")
    if options.range != "own":
        try:
            return _read_pixels(arrays, layout, request)
        except NotPixelDataError as error:
            if schema or options.pixel_range or options.height_and_width:
                raise InputError(
                    f"{error}; pixel data must have 1, 3 or 4 channels and a standard range, "
                    "or a range set by data.range=[BLACK, WHITE]"
                ) from None
            reason = f", because {str(error).replace(name, 'it')}"
    is_explicit = options.kind != "auto" or options.layout != "auto"
    if not is_explicit and len(shape) == 3 and max(shape[1:]) >= _MIN_SIGNAL_ASPECT_RATIO * min(shape[1:]):
        raise InputError(f"{name} has shape {shape}, which may be signals or images; set data.kind to signal or image")
    return read_with_layout(arrays, modality, request, layout, reason)


def _validate_item_axis(name: str, shape: Shape) -> None:
    if (shape[2] in CHANNEL_COUNTS and shape[1] > 4) or shape[0] == shape[1] != shape[2]:
        raise InputError(
            f"{name} has shape {shape}, which may be one color image, or images along its last axis. "
            "Move the item axis first; if it is first already, set data.layout=nhw. "
            "For signals, set data.kind=signal"
        )


def _read_pixels(arrays: RawArrays, layout: str, request: ReadRequest) -> RawDataset:
    first_array, options = next(iter(arrays.values())), request.options
    channel_count, *size = to_channels_first(first_array.values[:1], layout).shape[1:]
    if channel_count not in CHANNEL_COUNTS or options.channels not in ("auto", 1, 3):
        raise NotPixelDataError(f"{first_array.name} has {channel_count} channels")
    scales = infer_pixel_scales(arrays, request)
    notes = [
        f"{arrays[split].values.dtype} {layout.upper()}, {scale.black:g} as black and {scale.white:g} as white"
        + scale.note_suffix
        for split, scale in scales.items()
    ]
    if channel_count == 4 and request.background:
        notes.append(f"the fourth channel is alpha, composited over {request.background} (data.background)")
    elif channel_count == 4:
        _validate_opaque(arrays, scales, layout)
        notes.append("the fourth channel is fully opaque, and is dropped")
    if options.height_and_width not in (None, tuple(size)):
        method = "padded" if request.fit_mode == "pad" else "center-cropped"
        notes.append(f"resized and {method} from {size[0]}x{size[1]}")

    def create_split(array: RawArray, scale: PixelScale) -> RawSplit:
        def read_rows(rows: Sequence[int]) -> ItemArray:
            return _convert_pixels(to_channels_first(array.values[np.asarray(rows)], layout), scale, request)

        return RawSplit(len(array.values), read_rows, array.labels, array.item_names, array.factors)

    ranges: dict[str, PixelRange] = {}
    for split in sorted(arrays, key=lambda split: split != "train"):
        ranges.setdefault(get_value_type(arrays[split].values.dtype), (scales[split].black, scales[split].white))
    preprocessing = PreprocessingConfig(
        ranges=ranges, background=request.get_background_to_store(channel_count == 4), fit=request.fit_mode
    )
    splits = {split: create_split(array, scales[split]) for split, array in arrays.items()}
    transform = PixelTransform.create(all(scale.is_eight_bit for scale in scales.values()))
    return RawDataset(splits, IMAGE, transform, preprocessing, list(dict.fromkeys(notes)))


def _validate_opaque(arrays: RawArrays, scales: Mapping[SplitName, PixelScale], layout: str) -> None:
    for split, array in arrays.items():
        if to_channels_first(array.values, layout)[:, 3].min() < scales[split].white:
            raise InputError(
                f"{array.name} has four channels. If the fourth is alpha, set data.background to white, black or grey. "
                "If it is an ordinary channel, set data.channels=4"
            )


def _convert_pixels(chunk: NDArray[Any], scale: PixelScale, request: ReadRequest) -> ItemArray:
    """Convert an (N, C, H, W) `chunk` to the requested channels and size, as uint8 or as floats with white at 1."""
    options = request.options
    channel_count = min(3, chunk.shape[1]) if options.channels == "auto" else options.channels
    size = options.height_and_width or chunk.shape[2:]
    is_standard_uint8 = chunk.dtype == np.uint8 and (scale.black, scale.white) == (0, 255) and scale.is_eight_bit
    if is_standard_uint8 and chunk.shape[1:] == (channel_count, *size):
        return chunk
    pixels = (chunk.astype(np.float32) - scale.black) / (scale.white - scale.black)
    if pixels.shape[1] == 4:
        background_level = BACKGROUND_LEVELS[request.background or "white"] / 255
        pixels = pixels[:, :3] * pixels[:, 3:] + background_level * (1 - pixels[:, 3:])
    if pixels.shape[1] != channel_count:
        pixels = (
            np.einsum("nchw,c->nhw", pixels, _LUMA_WEIGHTS)[:, None] if channel_count == 1 else pixels.repeat(3, axis=1)
        )
    if pixels.shape[2:] != size:
        pixels = _resize_pixels(pixels, size, request.fit_mode)
    if scale.is_eight_bit:
        return to_uint8(pixels)
    return pixels if request.trained_preprocessing else pixels.clip(0, 1)


def _resize_pixels(pixels: NDArray[np.float32], size: tuple[int, ...], fit_mode: str) -> NDArray[np.float32]:
    import torch
    from torchvision.transforms.v2 import functional

    zoom = (max if fit_mode == "pad" else min)(
        actual / target for actual, target in zip(pixels.shape[2:], size, strict=True)
    )
    # A crop that is larger than the image pads it with black.
    cropped = functional.center_crop(torch.from_numpy(pixels), [max(1, round(side * zoom)) for side in size])
    return np.asarray(functional.resize(cropped, list(size)))
