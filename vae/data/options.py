"""`DataOptions`, the `data` section of a spec: which source to read, and how. This module reads no data."""

import codecs
import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from vae.data.modality import MODALITIES
from vae.support.fields import Auto, CaseInsensitive, FiniteFloat, FrozenConfig, Integer, OneOf
from vae.support.user_code import find_local_source_files, is_reference

BUILTIN_DATASETS = ("mnist-5k", "photo-patches", "shapes", "auto-mpg", "mnist", "fashion-mnist", "kmnist", "cifar10")
TORCHVISION_PREFIX = "torchvision:"
PATH_OPTIONS = ("source", "labels", "factors", "anomalies")
ValidationMode = Literal["holdout", "test"]
_SideLength = Annotated[Integer, Field(ge=1, le=4096)]
_CoercedString = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]
_COLUMN_TYPES = ("number", "integer", "category", "boolean", "date", "ignore")
_Layout = Literal["auto", "nhw", "nhwc", "nchw", "nct", "ntc", "ncdhw", "ndhwc"]


def _reject_size_string(size: Any) -> Any:
    if isinstance(size, str) and (match := re.fullmatch(r"(\d+) ?[xX\N{MULTIPLICATION SIGN}] ?(\d+)", size)):
        raise ValueError(f"must be [height, width], such as [{match[1]}, {match[2]}], or one number for a square")
    return size


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("must be [black, white], with the lower number first")
    return bounds


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _parse_column_type(name: str) -> str:
    if "%" not in name and name.lower() not in _COLUMN_TYPES:
        raise ValueError(f"must be {', '.join(_COLUMN_TYPES)}, or a date format such as '%d/%m/%Y'")
    return name if "%" in name else name.lower()


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " ", "auto": "auto"}.get(text.lower(), text)
    if delimiter != "auto" and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise ValueError("must be auto, tab, space or one ASCII character, such as ';'")
    return delimiter


def _parse_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("must be a text encoding, such as utf-8, cp1252 or utf-16") from None
    return codecs.lookup(name).name.removesuffix("-sig")


_ColumnTypeName = Annotated[str, AfterValidator(_parse_column_type)]


class DataOptions(FrozenConfig):
    """The data source, and how to read and split it."""

    source: str = "mnist-5k"
    """A built-in data set, a directory, an array or table file, a torchvision class, or `module:function`."""
    kind: Annotated[str, OneOf(MODALITIES, extra_names=("auto",))] = "auto"
    """The modality. `auto` infers it from the file format and the shape, and fails if they are ambiguous."""
    shape: Annotated[tuple[Annotated[Integer, Field(ge=1)], ...], Field(min_length=1, max_length=4)] | None = None
    """The shape of one item, such as `[28, 28]`. Set it if items are flattened, or if the item axis is ambiguous."""
    size: Annotated[_SideLength | tuple[_SideLength, _SideLength] | Auto, BeforeValidator(_reject_size_string)] = "auto"
    """The side length or `[height, width]` to resize images to. `auto` downscales image files over 128 pixels to 64."""
    channels: Annotated[Integer, Field(ge=1)] | Auto = "auto"
    """1 for grayscale, 3 for RGB, or 4 for an array whose fourth channel is not alpha. `auto` keeps the source's."""
    validation_share: Annotated[FiniteFloat, Field(gt=0, lt=1)] = 0.1
    """The fraction of the items to hold out for validation, if the source has no validation split."""
    test_share: Annotated[FiniteFloat, Field(ge=0, lt=1)] | Auto = "auto"
    """The fraction to hold out for testing. `auto` is 0, or `validation_share` if the objective needs a test split."""
    range: (
        Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_validate_range)]
        | Auto
        | Annotated[Literal["own"], CaseInsensitive]
    ) = "auto"
    """`[black, white]`, such as `[-1, 1]`. 8-bit files use it only if it is within 0-255.

    `own` keeps an array's units.
    """
    layout: Annotated[_Layout, CaseInsensitive] = "auto"
    """The order of an array's axes. Set it if the shape is ambiguous."""
    key: str | None = None
    """The array, layer, worksheet or column that holds the items, if a file has several candidates."""
    labels: _CoercedString | None = None
    """Each item's class: an array or column of the source, or an `.npy` or CSV file. The default is the source's."""
    factors: str | None = None
    """The ground-truth factors of variation, one per column: an array of the source, or an `.npy` or CSV file."""
    batch: _CoercedString | None = None
    """For counts: the array or column that holds each row's batch. The latents then exclude the batch effect."""
    columns: dict[_CoercedString, _ColumnTypeName] = {}  # noqa: RUF012, since pydantic copies it
    """Column types by name: `number`, `integer`, `category`, `boolean`, `date`, `ignore` or a format (`%d/%m/%Y`)."""
    header: bool | Auto = "auto"
    """Whether the first row of a CSV file holds the column names."""
    delimiter: Annotated[str, AfterValidator(_parse_delimiter)] = "auto"
    """The field separator of a text file. `auto` detects `,`, `;`, `tab` or a vertical bar."""
    skip_rows: Annotated[Integer, Field(ge=0, le=100_000)] | Auto = "auto"
    """The number of lines to skip above the table's header. `auto` skips a title."""
    encoding: Annotated[str, AfterValidator(_parse_encoding)] = "utf-8"
    """The encoding of a text file, such as `cp1252` for Excel's plain CSV."""
    min_category_count: Annotated[Integer, Field(ge=1)] = 5
    """The minimum number of a table's training rows that must have a value for a model to store or generate it."""
    missing: Annotated[tuple[_CoercedString, ...], BeforeValidator(_wrap_scalar)] = ()
    """A table's missing-value markers, such as `[-999, unknown]`, in addition to blank, `?`, `NA`, `NaN` and `null`."""
    decimal: Annotated[Literal["auto", "point", "comma"], CaseInsensitive] = "auto"
    """The decimal separator of a table's numbers. `auto` fails if they are ambiguous, as `1,234` is."""
    anomalies: str | None = None
    """A second source, of anomalous items for evaluating anomaly detection. They are never trained on."""
    background: Annotated[Literal["auto", "white", "black", "grey"], CaseInsensitive] = "auto"
    """The color behind transparent pixels. `auto` is the first of `white`, `black` and `grey` that hides no image."""
    fit: Annotated[Literal["auto", "crop", "pad"], CaseInsensitive] = "auto"
    """For another aspect ratio: `crop` to the center, or `pad` with black. `auto` crops, or fails if much is lost."""
    splits: Annotated[Literal["auto", "none"], CaseInsensitive] = "auto"
    """`auto` treats directories named like `train`, `val` and `test` as splits. `none` treats them as classes."""
    skip_damaged: bool = False
    """Whether to skip the image files that cannot be read."""
    allow_overlap: bool | Auto = "auto"
    """Whether held-out items may duplicate training items. `auto` is false, but fails if many may match by chance."""

    @field_validator("labels", "factors")
    @classmethod
    def _resolve_annotation_path(cls, name: str | None, info: ValidationInfo) -> str | None:
        return resolve_path(name, info) if name and is_annotation_file(name) else name

    @field_validator("source", "anomalies")
    @classmethod
    def _resolve_source(cls, source: str | None, info: ValidationInfo) -> str | None:
        """Return a path as an absolute path, and a data set's name in its canonical spelling."""
        if source is None:
            return None
        base_directory = _get_base_directory(info)
        if builtin_name := _find_canonical_name(source, BUILTIN_DATASETS):
            # "shapes" is a common word, so a directory of that name takes precedence.
            may_be_path = builtin_name == "shapes" and not (info.context or {}).get("is_stored")
            return resolve_path(source, info) if may_be_path and (base_directory / source).is_dir() else builtin_name
        if is_reference(source) and not source.startswith(TORCHVISION_PREFIX):
            module, function = source.split(":")
            local_paths = find_local_source_files(source, base_directory)
            return f"{base_directory / module.removesuffix('.py')}.py:{function}" if local_paths else source
        if not source.isprintable() or not 0 < len(source) < 250 * (1 + source.count("/")):
            raise ValueError("must be a data set name or a path")
        if source.startswith(TORCHVISION_PREFIX):  # validated when it is read, since every command parses a stored spec
            return source
        if re.search(r"[/.~]", source) or (base_directory / source).exists():
            return resolve_path(source, info)
        if class_name := find_torchvision_name(source):
            return TORCHVISION_PREFIX + class_name
        matches = difflib.get_close_matches(source.lower(), BUILTIN_DATASETS, n=1)
        hint = f"did you mean {matches[0]}?" if matches else f"the built-in ones are {', '.join(BUILTIN_DATASETS)}"
        raise ValueError(f"no such data set, and no such path in {base_directory}; {hint}")

    @property
    def height_and_width(self) -> tuple[int, int] | None:
        """`size` as a pair, or None if it is `auto`."""
        return None if self.size == "auto" else self.size if isinstance(self.size, tuple) else (self.size, self.size)

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        """The values of black and white, or None if `range` is `auto` or `own`."""
        return self.range if isinstance(self.range, tuple) else None

    @property
    def name(self) -> str:
        """The last component of `source`, for messages."""
        return Path(self.source).name


def is_annotation_file(name: str) -> bool:
    """Return whether a value of `labels` or `factors` is a file's path, and not the name of an array or a column."""
    return Path(name).suffix.lower() in (".npy", ".csv", ".tsv", ".txt")


def _get_base_directory(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("directory", ".")).absolute()


def resolve_path(path: str, info: ValidationInfo) -> str:
    """Return `path` as an absolute path, relative to the directory in the validation context. Links are kept."""
    # `Path.expanduser` raises for an unknown user.
    return os.path.normpath(_get_base_directory(info) / os.path.expanduser(path))  # noqa: PTH111


def _find_canonical_name(name: str, canonical_names: Iterable[str]) -> str | None:
    def normalize_name(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower())

    return next((candidate for candidate in canonical_names if normalize_name(candidate) == normalize_name(name)), None)


def find_torchvision_name(name: str) -> str | None:
    """Return the name of the torchvision data set class that matches `name`, ignoring case and separators."""
    from torchvision import datasets  # takes two seconds, so callers try this last

    return _find_canonical_name(name, (candidate for candidate in datasets.__all__ if candidate[0].isupper()))
