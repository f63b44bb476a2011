"""Reads Pillow images in two passes: one scans their headers to select a common shape, and one decodes them."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median_low

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from vae.data.image.pillow_conversion import (
    ImageConverter,
    composite_over_background,
    compute_max_pixel_value,
    get_image_value_type,
    is_blank_over_background,
)
from vae.data.image.ranges import BACKGROUND_LEVELS, DEFAULT_RANGES, EIGHT_BIT_FILE, infer_inference_range
from vae.data.image.transform import PixelTransform
from vae.data.modality import IMAGE
from vae.data.preprocessing import PixelRange, PreprocessingConfig
from vae.data.raw import ItemArray, RawDataset, RawSplit, SplitName, compute_rows_per_chunk
from vae.data.request import ReadRequest
from vae.data.sources.base import RawImages
from vae.errors import InputError
from vae.support.files import wrap_write_errors
from vae.support.formatting import format_names
from vae.support.progress import iter_with_progress

_MAX_UNSCALED_SIDE, _DOWNSCALED_SIDE = 128, 64
_GRAY_TOLERANCE = 3  # lossy formats tint gray by up to this many levels
_MAX_SINGLE_THREAD_PIXELS = 128 * 128  # for smaller images, Python overhead dominates the decoding time
_SEVERE_CROP_FRACTION = 0.7  # a 16:9 photograph cropped to 9:16 loses slightly less
_MAX_LISTED_ERRORS = 20


_ImageReference = tuple[RawImages, int]  # a split, and an index into it


def read_pillow_images(splits: Mapping[SplitName, RawImages], request: ReadRequest, is_thread_safe: bool) -> RawDataset:
    """Decode the images of each split to a common shape.

    Args:
        splits: The images of each split.
        request: How to read them.
        is_thread_safe: Whether several threads may open images at once.

    Returns:
        The splits, memory-mapped from the scratch directory, with a `PixelTransform`.

    Raises:
        InputError: If an image is unreadable, or the size, range or background is ambiguous.
    """
    _validate_request_accepts_pixels(request)
    options, statistics = request.options, _ImageStatistics(should_detect_color=request.options.channels == "auto")
    references = [(images, index) for images in splits.values() for index in range(len(images.names))]
    for images, index in iter_with_progress(references, len(references), "Checking the images"):
        images.apply_to_image(partial(statistics.add_image, reference=(images, index)), index)
    if not statistics.size_counts:
        raise InputError(_format_read_errors(splits))
    converter = _create_converter(statistics, request)
    has_large_images = any(height * width > _MAX_SINGLE_THREAD_PIXELS for height, width in statistics.size_counts)
    use_threads = is_thread_safe and has_large_images
    decoded_splits = {
        split: _decode_images(images, converter, request.scratch_directory / split, use_threads)
        for split, images in splits.items()
    }

    notes = _describe_conversion(statistics, converter)
    if corrupt_names := [images.names[index] for images in splits.values() for index in sorted(images.read_errors)]:
        if not all(decoded_splits.values()):
            raise InputError(_format_read_errors(splits))
        if not options.skip_damaged:
            raise InputError(f"{_format_read_errors(splits)}\ndata.skip_damaged=true skips unreadable images")
        listed_names = format_names(map(str, corrupt_names), _MAX_LISTED_ERRORS)
        notes.append(f"{len(corrupt_names):,} skipped as corrupt: {listed_names}")
    background = (
        converter.background if statistics.transparent_images else request.get_background_to_store(was_used=False)
    )
    preprocessing = PreprocessingConfig(ranges=converter.ranges, background=background, fit=converter.fit)
    transform = PixelTransform.create(is_eight_bit=not converter.outputs_floats)
    raw_splits = {split: raw_split for split, raw_split in decoded_splits.items() if raw_split}
    return RawDataset(raw_splits, IMAGE, transform, preprocessing, notes)


def _validate_request_accepts_pixels(request: ReadRequest) -> None:
    options, schema = request.options, request.schema
    if schema and not isinstance(schema.transform, PixelTransform):
        raise InputError(
            f"{options.name} contains image files, but the model expects {schema.modality.plural} "
            "as arrays in their original units"
        )
    if options.kind not in ("auto", "image") or options.range == "own" or options.channels not in ("auto", 1, 3):
        raise InputError(
            f"{options.name} contains image files, which require data.kind=image, 1 or 3 channels and a pixel range; "
            f"got data.kind={options.kind}, data.channels={options.channels} and data.range={options.range}"
        )


class _ImageStatistics:
    """The sizes, value types and transparency of images, from their headers.

    Pixels are decoded only until the first color image is found.
    """

    def __init__(self, should_detect_color: bool) -> None:
        self.size_counts: Counter[tuple[int, int]] = Counter()
        self.images_by_value_type: dict[str, list[_ImageReference]] = {}
        self.transparent_images: list[_ImageReference] = []
        self.should_detect_color, self.has_color = should_detect_color, False

    def add_image(self, image: Image.Image, reference: _ImageReference) -> None:
        """Add `image` to the statistics. Raise `InputError` if it has several frames."""
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # a camera's JPEG, with its preview
            images, index = reference
            raise InputError(
                f"{images.names[index]} has multiple frames; "
                "set data.source to a single TIFF stack, or set data.kind=volume"
            )
        if self.should_detect_color and not self.has_color and Image.getmodebase(image.mode) != "L":
            channel_spread = np.ptp(np.asarray(composite_over_background(image, "white").convert("RGB")), axis=2)
            self.has_color = int(channel_spread.max()) > _GRAY_TOLERANCE
        # For a PNG with no EXIF in its header, `getexif` decodes the pixels in search of one.
        has_exif = image.format != "PNG" or "exif" in image.info
        is_transposed = has_exif and image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        self.size_counts[image.size if is_transposed else (image.height, image.width)] += 1
        self.images_by_value_type.setdefault(get_image_value_type(image), []).append(reference)
        if image.has_transparency_data and get_image_value_type(image) == EIGHT_BIT_FILE:
            self.transparent_images.append(reference)

    def compute_default_size(self) -> tuple[int, int]:
        """Return the median height and width, scaled down if the longer exceeds `_MAX_UNSCALED_SIDE`."""
        height, width = (median_low(sides) for sides in zip(*self.size_counts.elements(), strict=True))
        zoom = 1 if max(height, width) <= _MAX_UNSCALED_SIDE else _DOWNSCALED_SIDE / max(height, width)
        return max(1, round(height * zoom)), max(1, round(width * zoom))

    def compute_cropped_fractions(self, height: int, width: int) -> NDArray[np.float64]:
        """Return the fraction of each image that a center crop to the aspect ratio of `height` and `width` removes."""
        relative_aspects = np.repeat(
            [rows * width / (columns * height) for rows, columns in self.size_counts], [*self.size_counts.values()]
        )
        return np.asarray(1 - np.minimum(relative_aspects, 1 / relative_aspects))


def _create_converter(statistics: _ImageStatistics, request: ReadRequest) -> ImageConverter:
    options = request.options
    height, width = options.height_and_width or statistics.compute_default_size()
    if options.fit == "auto" and not request.trained_preprocessing:
        _validate_aspect_ratios(statistics, options.name)
    channels = options.channels if options.channels != "auto" else 3 if statistics.has_color else 1
    ranges = {
        value_type: _select_range(value_type, references, request)
        for value_type, references in statistics.images_by_value_type.items()
    }
    is_inference_input = request.trained_preprocessing is not None
    outputs_floats = ranges.keys() != {EIGHT_BIT_FILE} if is_inference_input else EIGHT_BIT_FILE not in ranges
    background = _select_background(statistics.transparent_images, request)
    return ImageConverter(
        (channels, height, width),
        ranges,
        background,
        request.fit_mode,
        outputs_floats,
        allows_out_of_range=is_inference_input,
    )


def _validate_aspect_ratios(statistics: _ImageStatistics, name: str) -> None:
    height, width = statistics.compute_default_size()
    cropped_fractions = statistics.compute_cropped_fractions(height, width)
    if cropped_fractions.mean() > 0.5 or np.mean(cropped_fractions > _SEVERE_CROP_FRACTION) > 0.1:
        large_fractions = cropped_fractions[cropped_fractions > 0.5]
        raise InputError(
            f"the images of {name} differ in shape: cropping to their median size, {height}x{width}, would remove "
            f"{large_fractions.mean():.0%} of the area of {len(large_fractions):,} images. "
            "Set data.fit=pad to keep them whole, or data.fit=crop"
        )


def _select_range(value_type: str, references: list[_ImageReference], request: ReadRequest) -> PixelRange:
    if explicit_range := request.options.pixel_range:
        is_applicable = value_type != EIGHT_BIT_FILE or 0 <= explicit_range[0] < explicit_range[1] < 255
        return explicit_range if is_applicable else DEFAULT_RANGES[value_type]
    if request.trained_preprocessing is None:
        return DEFAULT_RANGES[value_type]
    return infer_inference_range(
        request.trained_preprocessing,
        request.options.name,
        value_type,
        lambda: np.array([images.apply_to_image(compute_max_pixel_value, index) or 0 for images, index in references]),
    )


def _select_background(transparent_images: list[_ImageReference], request: ReadRequest) -> str:
    """Return the first background over which no image is blank. For an inference input, only the model's is tried."""
    if request.options.background != "auto":
        return request.options.background

    def iter_blank_names(background: str) -> Iterator[object]:
        is_blank = partial(is_blank_over_background, background=background)
        for images, index in iter_with_progress(
            transparent_images, len(transparent_images), "Checking the transparent images"
        ):
            if images.apply_to_image(is_blank, index):
                yield images.names[index]

    blank_names = {}
    for background in [request.background or "white"] if request.trained_preprocessing else BACKGROUND_LEVELS:
        blank_names[background] = next(iter_blank_names(background), None)
        if blank_names[background] is None:
            return background
    details = ", and ".join(f"{name} is blank over {background}" for background, name in blank_names.items())
    raise InputError(f"{details}; set data.background to white, black or grey")


def _decode_images(images: RawImages, converter: ImageConverter, path: Path, use_threads: bool) -> RawSplit | None:
    """Decode `images` into a memory-mapped file, which deduplication reads again. Return None if all are corrupt."""

    def decode_image(index: int) -> ItemArray | None:
        return images.apply_to_image(partial(converter, name=images.names[index]), index)

    indices, dtype = range(len(images.names)), np.dtype(np.float32 if converter.outputs_floats else np.uint8)
    starts = indices[:: compute_rows_per_chunk(int(np.prod(converter.shape)) * dtype.itemsize)]
    with wrap_write_errors(path), path.open("wb") as stream, ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in iter_with_progress(starts, len(starts), f"Decoding the images ({path.name})"):
            for pixels in (pool.map if use_threads else map)(decode_image, indices[start : start + starts.step]):
                stream.write(b"" if pixels is None else pixels.tobytes())
    if not (valid_indices := [index for index in indices if index not in images.read_errors]):
        return None
    decoded = np.memmap(path, dtype, "r", shape=(len(valid_indices), *converter.shape))
    labels = images.labels and [images.labels[index] for index in valid_indices]
    return RawSplit(
        len(valid_indices),
        lambda rows: decoded[np.asarray(rows)],
        labels,
        [images.names[index] for index in valid_indices],
    )


def _format_read_errors(splits: Mapping[SplitName, RawImages]) -> str:
    lines = [
        f"cannot read the image {images.names[index]}: {cause}"
        for images in splits.values()
        for index, cause in sorted(images.read_errors.items())
    ]
    if len(lines) > _MAX_LISTED_ERRORS:
        lines[_MAX_LISTED_ERRORS:] = [f"and {len(lines) - _MAX_LISTED_ERRORS:,} more"]
    return "\n".join(lines)


def _describe_conversion(statistics: _ImageStatistics, converter: ImageConverter) -> list[str]:
    notes = []
    output_size = converter.shape[1:]
    resized_counts = Counter({size: count for size, count in statistics.size_counts.items() if size != output_size})
    if resized_counts:
        sizes = (
            "{}x{}".format(*next(iter(resized_counts)))
            if len(resized_counts) == 1
            else f"{len(resized_counts):,} sizes"
        )
        method = "padded" if converter.fit == "pad" else "center-cropped"
        max_cropped_fraction = statistics.compute_cropped_fractions(*output_size).max()
        crop_note = (
            f", removing up to {max_cropped_fraction:.0%} (data.fit)"
            if converter.fit == "crop" and max_cropped_fraction >= 0.05
            else ""
        )
        notes.append(f"{resized_counts.total():,} resized and {method} from {sizes} (data.size){crop_note}")
    if transparent_count := len(statistics.transparent_images):
        notes.append(
            f"{transparent_count:,} with transparency, composited over {converter.background} (data.background)"
        )
    for value_type, (black, white) in converter.ranges.items():
        count = len(statistics.images_by_value_type[value_type])
        range_note = f"read as {black:g} to {white:g} (data.range)"
        if value_type != EIGHT_BIT_FILE:
            rounding_note = "" if converter.outputs_floats else " and rounded to 8 bits like the rest"
            notes.append(f"{count:,} with more than 8 bits, {range_note}{rounding_note}")
        elif (black, white) != DEFAULT_RANGES[value_type]:
            notes.append(f"{count:,} with 8 bits, {range_note}")
    return notes
