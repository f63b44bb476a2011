"""Classifies files by suffix, and creates the error for an unsupported format."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from vae.data.sources.array_formats import ARRAY_READERS
from vae.errors import InputError
from vae.support.formatting import format_names

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".parquet", ".pq", ".xlsx", ".jsonl")
_SUPPORTED_FORMATS_HINT = (
    "Supported formats: tables (.csv, .tsv, .parquet, .xlsx, .jsonl); arrays (.npy, .npz, .h5, .h5ad, .mat, .pt, "
    "multi-page TIFF, IDX); a directory of images (PNG, JPEG, WebP, TIFF, BMP, GIF, PPM) or of .npy files; "
    "and a .zip of any of these"
)
# An error names any other unsupported format by its suffix.
_UNSUPPORTED_FORMAT_SUFFIXES = {
    "NIfTI": ".nii",
    "DICOM": ".dcm .dicom",
    "NRRD": ".nrrd",
    "MetaImage": ".mha .mhd",
    "FITS": ".fits",
    "HEIF": ".heic .heif",
    "AVIF": ".avif",
    "WAV": ".wav",
    "MP3": ".mp3",
    "FLAC": ".flac",
    "Ogg": ".ogg",
    "EDF": ".edf",
    "video": ".mp4 .avi .mov .mkv",
    "Matrix Market": ".mtx",
    "Loom": ".loom",
    "NetCDF": ".nc",
    "Zarr": ".zarr",
    "Arrow IPC": ".arrow .feather",
    "Excel 97-2003": ".xls",
    "OpenDocument": ".ods",
    "SQLite": ".sqlite .sqlite3",
    "R data": ".rds .rda .rdata",
    "pickle": ".pkl .pickle",
    "TFRecord": ".tfrecord .tfrecords",
    "tar": ".tar .tgz",
}
_UNSUPPORTED_FORMAT_NAMES = {
    suffix: name for name, suffixes in _UNSUPPORTED_FORMAT_SUFFIXES.items() for suffix in suffixes.split()
}


def is_table_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a table format, optionally followed by `.gz`."""
    return _get_inner_suffix(path) in TABLE_SUFFIXES


def is_multi_item_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a file that holds many items."""
    return is_table_file(path) or path.suffix.lower() in (*ARRAY_READERS, ".h5ad")


def find_unsupported_format(path: Path) -> str | None:
    """Return the name of the format of `path` if it is a known data format that cannot be read."""
    return _UNSUPPORTED_FORMAT_NAMES.get(_get_inner_suffix(path))


def create_format_error(source: Path, files: Sequence[Path]) -> InputError:
    """Create the error for a `source` whose `files` hold no items. If `source` is a file, `files` is `[source]`."""
    unsupported = [source] if find_unsupported_format(source) else list(filter(find_unsupported_format, files))
    data_files = [
        str(file.relative_to(source))
        for file in files
        if is_multi_item_file(file) and not is_documentation_txt_file(file)
    ]
    if not unsupported and data_files:
        return InputError(f"data: {source} contains {format_names(data_files)}; set data.source to one data file")
    if not (examples := unsupported or files):
        return InputError(f"data: {source} contains no files. {_SUPPORTED_FORMATS_HINT}")
    format_name = Counter(map(_describe_format, examples)).most_common(1)[0][0]
    example = next(file for file in examples if _describe_format(file) == format_name)
    subject = str(source) if example == source else f"{example.name} in {source}"
    return InputError(f"data: {subject} has an unsupported format: {format_name}. {_SUPPORTED_FORMATS_HINT}")


def is_documentation_txt_file(path: Path) -> bool:
    """Return whether `path` is a README, a license or similar. `.txt` is also a table suffix, so the stem decides."""
    match = re.search(r"read_?me|licen[cs]e|copying|citation|changelog|notice|notes", path.stem, re.I)
    return path.suffix.lower() == ".txt" and bool(match)


def _describe_format(path: Path) -> str:
    suffix = _get_inner_suffix(path) + (".gz" if path.suffix.lower() == ".gz" else "")
    name = find_unsupported_format(path)
    return f"{name} ({suffix})" if name else suffix or "no suffix"


def _get_inner_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
