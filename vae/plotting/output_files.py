"""Streaming of generated items to an output file or directory, in bounded memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vae.data.schema import DataSchema
from vae.data.transform import Rows
from vae.errors import InputError
from vae.plotting.grids import arrange_grid, quantize_tiles, render_pair_tiles, write_tiles
from vae.plotting.tiles import render_item_tiles
from vae.support.files import StrPath, save_png, write_array

MAX_GRID_TILES = 10_000
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_ROWS_PER_WRITE, _CELLS_PER_WRITE = 50_000, 4_000_000


def write_items(
    chunks: Iterable[Rows], count: int, out: StrPath, schema: DataSchema, columns: int | None = None
) -> None:
    """Write items in the format that the suffix of `out` selects.

    Args:
        chunks: The items, as a model returns them.
        count: The total number of items.
        out: The output file, or a directory for one file per item.
        schema: The schema of the items.
        columns: The number of columns of a PNG grid. By default the grid is about square.

    Raises:
        InputError: If the format does not support the items, or the directory is not empty.
    """
    path = Path(out).expanduser()
    suffix = "" if is_output_directory(out) else path.suffix.lower()
    supported_suffixes = _get_supported_suffixes(schema)
    if suffix not in supported_suffixes:
        formats = ", ".join(supported or "a directory" for supported in supported_suffixes)
        raise InputError(f"unsupported output format for {schema.modality.plural}: {out}; expected one of: {formats}")
    if suffix == ".png":
        write_grid((render_item_tiles(chunk, schema) for chunk in chunks), count, path, columns)
    elif suffix == ".npy":
        write_array(map(schema.transform.to_array, chunks), count, path)
    elif suffix in TABLE_SUFFIXES:
        from vae.data.tabular.writer import write_rows

        write_rows(_merge_chunks(chunks), schema, path)
    elif not schema.transform.is_normalized:
        items = (item for chunk in chunks for item in chunk)
        for item, item_path in zip(items, _prepare_item_paths(count, path), strict=True):
            np.save(item_path, item)
    else:
        write_tiles(chunks, _prepare_item_paths(count, path))


def write_reconstructions(pairs: Iterable[tuple[Rows, Rows]], count: int, out: StrPath, schema: DataSchema) -> None:
    """Write reconstructions, next to their originals if the items are pixels or `out` is a PNG file.

    Args:
        pairs: Chunks of originals and their reconstructions.
        count: The total number of items.
        out: The output file or directory.
        schema: The schema of the items.

    Raises:
        InputError: If the format of `out` does not support the items.
    """
    if schema.transform.is_normalized:
        write_items((np.concatenate(pair, axis=-1) for pair in pairs), count, out, schema)
    elif str(out).lower().endswith(".png"):
        write_grid((render_pair_tiles(*pair, schema) for pair in pairs), count, Path(out).expanduser())
    else:
        write_items((reconstructions for _, reconstructions in pairs), count, out, schema)


def write_grid(tiles: Iterable[Rows], count: int, path: Path, columns: int | None = None) -> None:
    """Write chunks of `count` tiles in total as one PNG grid. Raise InputError above `MAX_GRID_TILES`."""
    if count > MAX_GRID_TILES:
        raise InputError(
            f"a PNG grid has at most {MAX_GRID_TILES:,} images, got {count:,}; write an .npy file or a directory"
        )
    save_png(arrange_grid(np.concatenate([quantize_tiles(chunk) for chunk in tiles]), columns), path)


def is_output_directory(out: StrPath) -> bool:
    """Return True if `out` ends with a separator, is an existing directory, or has no suffix."""
    return str(out).endswith(os.sep) or Path(out).expanduser().is_dir() or not Path(out).suffix


def _get_supported_suffixes(schema: DataSchema) -> tuple[str, ...]:
    """Return the valid output suffixes. An empty string stands for a directory."""
    if not schema.modality.is_flat:
        return ".png", ".npy", ""
    return (*TABLE_SUFFIXES, ".png") if schema.modality.requires_dataframe else (*TABLE_SUFFIXES, ".npy", ".png")


def _merge_chunks(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Concatenate small chunks, because the table writer has a high overhead per chunk and column."""
    buffer: list[Rows] = []
    for chunk in chunks:
        buffer.append(chunk)
        if len(buffer) * len(chunk) >= min(_ROWS_PER_WRITE, _CELLS_PER_WRITE / chunk.shape[1]):
            yield np.concatenate(buffer)
            buffer = []
    if buffer:
        yield np.concatenate(buffer)


def _prepare_item_paths(count: int, directory: Path) -> Iterator[Path]:
    """Create `directory`, which must be new or empty, and return `count` numbered paths without a suffix."""
    if directory.is_file() or any(directory.glob("[!.]*")):
        raise InputError(f"the output directory {directory} is a file or is not empty; use a new or an empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    return (directory / f"{index:0{len(str(count - 1))}}" for index in range(count))
